#ifndef CAFFE_HELD_WEIGHTS_LAYER_HPP_
#define CAFFE_HELD_WEIGHTS_LAYER_HPP_

#include <vector>

#include "caffe/blob.hpp"
#include "caffe/layer.hpp"

namespace caffe {

/**
 * @brief Stands in for a layer that a FastStream computes. It has that layer's
 *        name, options and parameters, so Caffe loads, shares, updates and
 *        saves them as ever.
 *
 * bottom[0]  optional: that layer's input, read only for its channel count
 * top[i]     parameter i itself, with its gradient
 */
class HeldWeightsLayer : public Layer<float> {
 public:
  using Blobs = vector<Blob<float>*>;

  explicit HeldWeightsLayer(const LayerParameter& param) : Layer(param) {}
  void LayerSetUp(const Blobs& bottom, const Blobs& top) override;
  void Reshape(const Blobs& bottom, const Blobs& top) override;
  const char* type() const override { return "HeldWeights"; }

 protected:
  void Forward_cpu(const Blobs&, const Blobs&) override {}
  void Backward_cpu(const Blobs&, const vector<bool>&, const Blobs&) override {}
};

}  // namespace caffe

#endif  // CAFFE_HELD_WEIGHTS_LAYER_HPP_
