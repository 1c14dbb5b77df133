#ifndef CAFFE_FAST_STREAM_LAYER_HPP_
#define CAFFE_FAST_STREAM_LAYER_HPP_

#include <memory>
#include <vector>

#include "caffe/blob.hpp"
#include "caffe/layer.hpp"
#include "densegcrf/cpu/stream.hpp"

namespace caffe {

/**
 * @brief Runs many Convolution, BatchNorm, Scale, ReLU, Pooling and Eltwise
 *        layers as one densegcrf::Stream: in float, and on the CPU.
 *
 * bottom  the inputs, n x C x H x W, and the tops of HeldWeights layers
 * top     the outputs, n x C x H x W
 *
 * The options are in fast_stream.proto. Parameters' gradients accumulate.
 */
class FastStreamLayer : public Layer<float> {
 public:
  using Blobs = vector<Blob<float>*>;

  explicit FastStreamLayer(const LayerParameter& param) : Layer(param) {}
  void LayerSetUp(const Blobs& bottom, const Blobs& top) override;
  void Reshape(const Blobs& bottom, const Blobs& top) override;
  const char* type() const override { return "FastStream"; }

 protected:
  void Forward_cpu(const Blobs& bottom, const Blobs& top) override;
  void Backward_cpu(const Blobs& top, const vector<bool>& propagate_down,
                    const Blobs& bottom) override;

 private:
  std::unique_ptr<densegcrf::Stream> stream_;
  vector<bool> fixed_;
};

}  // namespace caffe

#endif  // CAFFE_FAST_STREAM_LAYER_HPP_
