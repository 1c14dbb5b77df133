#ifndef CAFFE_BILINEAR_RESIZE_LAYER_HPP_
#define CAFFE_BILINEAR_RESIZE_LAYER_HPP_

#include <vector>

#include "caffe/blob.hpp"
#include "caffe/layer.hpp"
#include "caffe/util/bilinear.hpp"

namespace caffe {

/**
 * @brief Resizes bilinearly, by default with the corner pixels aligned.
 *
 * bottom[0]  n x C x H x W
 * bottom[1]  optional, any x any x h x w; only its size is used
 * top[0]     n x C x h x w
 *
 * The options are in resize.proto.
 */
template <typename Dtype>
class BilinearResizeLayer : public Layer<Dtype> {
 public:
  explicit BilinearResizeLayer(const LayerParameter& param)
      : Layer<Dtype>(param) {}
  void LayerSetUp(const vector<Blob<Dtype>*>& bottom,
                  const vector<Blob<Dtype>*>& top) override;
  void Reshape(const vector<Blob<Dtype>*>& bottom,
               const vector<Blob<Dtype>*>& top) override;
  const char* type() const override { return "BilinearResize"; }

 protected:
  void Forward_cpu(const vector<Blob<Dtype>*>& bottom,
                   const vector<Blob<Dtype>*>& top) override;
  void Backward_cpu(const vector<Blob<Dtype>*>& top,
                    const vector<bool>& propagate_down,
                    const vector<Blob<Dtype>*>& bottom) override;
#ifndef CPU_ONLY
  void Forward_gpu(const vector<Blob<Dtype>*>& bottom,
                   const vector<Blob<Dtype>*>& top) override;
  void Backward_gpu(const vector<Blob<Dtype>*>& top,
                    const vector<bool>& propagate_down,
                    const vector<Blob<Dtype>*>& bottom) override;
#endif

 private:
  double scale_ = 0;
  vector<double> step_, offset_;
  Bilinear<Dtype> resize_{};
};

}  // namespace caffe

#endif  // CAFFE_BILINEAR_RESIZE_LAYER_HPP_
