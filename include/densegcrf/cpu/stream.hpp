// A stream is a graph of convolutions, max poolings and sums that runs on the
// CPU as one unit. Its inputs, outputs and weights are in Caffe's layouts;
// what lies between is private, and so can be blocked, fused and recycled.
#ifndef DENSEGCRF_CPU_STREAM_HPP_
#define DENSEGCRF_CPU_STREAM_HPP_

#include <memory>
#include <vector>

namespace densegcrf {

struct ImageShape {
  int images = 0, channels = 0, height = 0, width = 0;
};

struct Window {
  int kernel = 1, stride = 1, pad = 0, dilation = 1;
};

// The caller's arrays are numbered, and so are the steps, whose results are
// known by their numbers. Either kind of number is kNone if absent.
constexpr int kNone = -1;

struct Step {
  enum Kind { kInput, kConvolution, kMaxPooling, kSum };
  Kind kind = kInput;
  // Earlier steps. A convolution's second, if any, is added to its result.
  std::vector<int> sources;
  Window window;
  bool relu = false;
  int array = kNone;  // An input's images, or a convolution's weights.
  int bias = kNone;
  int statistics = kNone;  // The first of BatchNorm's three arrays.
  float epsilon = 0;
  int scale = kNone, shift = kNone;  // Fixed, like the statistics.
};

class Stream {
 public:
  using Shapes = std::vector<std::vector<int>>;

  // `outputs` are steps. Every method throws std::invalid_argument if misused.
  Stream(std::vector<Step> steps, std::vector<int> outputs);
  ~Stream();

  // Takes the arrays' shapes, and returns the outputs'.
  Shapes Reshape(const Shapes& arrays);

  // Nothing derived from the weights outlives a call, so they may change
  // freely.
  void Forward(const std::vector<const float*>& arrays,
               const std::vector<float*>& outputs);

  // Sets the inputs' gradients, and adds to the weights' and the biases'. Those
  // that are null aren't computed. Forward keeps only the activations that the
  // last call of this needed; if more are needed now, they are computed again.
  void Backward(const std::vector<const float*>& arrays,
                const std::vector<const float*>& output_gradients,
                const std::vector<float*>& gradients);

 private:
  class Runner;
  std::unique_ptr<Runner> runner_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_STREAM_HPP_
