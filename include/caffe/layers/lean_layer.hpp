#ifndef CAFFE_LEAN_LAYER_HPP_
#define CAFFE_LEAN_LAYER_HPP_

#include <memory>
#include <vector>

#include "caffe/blob.hpp"
#include "caffe/layer.hpp"

namespace caffe {

/**
 * @brief Runs a stock layer without scratch memory of its own.
 *
 * All Lean layers with the same options borrow one stock layer, and lend it
 * their parameters for each pass. So the results are that layer's, to the bit,
 * on a CPU or a GPU. It must keep nothing from its forward pass for its
 * backward pass: a Convolution, an Eltwise sum, or a frozen Scale. A BatchNorm
 * with global statistics does keep something, and computes it again.
 *
 * The options are in lean.proto.
 */
template <typename Dtype>
class LeanLayer : public Layer<Dtype> {
 public:
  using Blobs = vector<Blob<Dtype>*>;

  explicit LeanLayer(const LayerParameter& param) : Layer<Dtype>(param) {}
  void LayerSetUp(const Blobs& bottom, const Blobs& top) override;
  void Reshape(const Blobs& bottom, const Blobs& top) override;
  const char* type() const override { return "Lean"; }

 protected:
  // The stock layer chooses the device, and Caffe's GPU passes come here.
  void Forward_cpu(const Blobs& bottom, const Blobs& top) override;
  void Backward_cpu(const Blobs& top, const vector<bool>& propagate_down,
                    const Blobs& bottom) override;

 private:
  void LendParameters();

  shared_ptr<Layer<Dtype>> stock_;
  shared_ptr<Blob<Dtype>> buffer_, discarded_;
};

}  // namespace caffe

#endif  // CAFFE_LEAN_LAYER_HPP_
