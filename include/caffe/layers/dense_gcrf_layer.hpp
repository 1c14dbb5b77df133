#ifndef CAFFE_DENSE_GCRF_LAYER_HPP_
#define CAFFE_DENSE_GCRF_LAYER_HPP_

#include <vector>

#include "caffe/blob.hpp"
#include "caffe/layer.hpp"
#include "densegcrf/cpu_backend.hpp"
#include "densegcrf/dense_solver.hpp"

namespace caffe {

/**
 * @brief Exact inference in a fully connected Gaussian CRF: solves
 *        (A'A + lambda I) x = B for each image.
 *
 * bottom[0]  unary scores B,  n x L x H x W
 * bottom[1]  embeddings A,    n x (D*L) x H x W, with channel d*L + l
 * top[0]     scores x,        n x L x H x W; may be bottom[0]
 *
 * The options are in densegcrf.proto. The layer counts its own blobs, because
 * Caffe's count would kill the Python interpreter rather than throw.
 */
template <typename Dtype>
class DenseGCRFLayer : public Layer<Dtype> {
 public:
  explicit DenseGCRFLayer(const LayerParameter& param) : Layer<Dtype>(param) {}
  void LayerSetUp(const vector<Blob<Dtype>*>& bottom,
                  const vector<Blob<Dtype>*>& top) override;
  void Reshape(const vector<Blob<Dtype>*>& bottom,
               const vector<Blob<Dtype>*>& top) override;
  const char* type() const override { return "DenseGCRF"; }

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
  struct Gpu;  // Only the .cu file can see the CUDA back end.

  bool HasBackwardWork(const vector<Blob<Dtype>*>& top,
                       const vector<bool>& propagate_down,
                       const vector<Blob<Dtype>*>& bottom) const;
  densegcrf::Shape ShapeOf(const vector<Blob<Dtype>*>& bottom) const;

  densegcrf::Options options_;
  double reference_pixels_ = 0;
  densegcrf::DenseSolver<densegcrf::CpuBackend<Dtype>> cpu_solver_;
  shared_ptr<Gpu> gpu_;
};

}  // namespace caffe

#endif  // CAFFE_DENSE_GCRF_LAYER_HPP_
