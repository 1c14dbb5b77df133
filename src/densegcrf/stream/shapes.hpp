#ifndef DENSEGCRF_STREAM_SHAPES_HPP_
#define DENSEGCRF_STREAM_SHAPES_HPP_

#include <vector>

#include "densegcrf/cpu/stream.hpp"

namespace densegcrf {

// The shape of each step's result, by Caffe's rules. Throws
// std::invalid_argument unless the steps and the arrays fit together.
std::vector<ImageShape> InferShapes(const std::vector<Step>& steps,
                                    const Stream::Shapes& arrays);

inline std::vector<int> Sizes(const ImageShape& shape) {
  return {shape.images, shape.channels, shape.height, shape.width};
}

}  // namespace densegcrf

#endif  // DENSEGCRF_STREAM_SHAPES_HPP_
