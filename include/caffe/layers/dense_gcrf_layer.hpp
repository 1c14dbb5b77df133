#ifndef CAFFE_DENSE_GCRF_LAYER_HPP_
#define CAFFE_DENSE_GCRF_LAYER_HPP_

#include <vector>

#include "caffe/layers/gcrf_layer.hpp"
#include "caffe/util/coupling.hpp"
#include "densegcrf/cpu/backend.hpp"
#include "densegcrf/dense/solver.hpp"

namespace caffe {

/**
 * @brief Exact inference in a fully connected Gaussian CRF: solves
 *        (A'A + lambda I) x = B for each image.
 *
 * bottom[0]  unary scores B,  n x L x H x W
 * bottom[1]  embeddings A,    n x (D*L) x H x W, with channel d*L + l
 * top[0]     scores x,        n x L x H x W; may be bottom[0]
 *
 * The options are in densegcrf.proto.
 */
template <typename Dtype>
class DenseGCRFLayer : public GCRFLayer<Dtype, densegcrf::Shape> {
 public:
  explicit DenseGCRFLayer(const LayerParameter& param)
      : GCRFLayer<Dtype, densegcrf::Shape>(param) {}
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

  densegcrf::Shape ShapeOf(const vector<Blob<Dtype>*>& bottom) const override;

  Coupling coupling_;
  densegcrf::DenseSolver<densegcrf::CpuBackend<Dtype>> cpu_solver_;
  shared_ptr<Gpu> gpu_;
};

}  // namespace caffe

#endif  // CAFFE_DENSE_GCRF_LAYER_HPP_
