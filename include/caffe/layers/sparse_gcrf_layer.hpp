#ifndef CAFFE_SPARSE_GCRF_LAYER_HPP_
#define CAFFE_SPARSE_GCRF_LAYER_HPP_

#include <vector>

#include "caffe/layers/gcrf_layer.hpp"
#include "densegcrf/cpu/sparse_backend.hpp"
#include "densegcrf/sparse/solver.hpp"

namespace caffe {

/**
 * @brief Exact inference in a Gaussian CRF between neighbouring pixels: solves
 *        (S + lambda I) x = B for each image. S is made from the weights, and
 *        is positive semidefinite whatever they are; see docs/sparse.md.
 *
 * bottom[0]  unary scores B,  n x L x H x W
 * bottom[1]  weights,         n x (K*L*L) x H x W, with channel (k*L + l)*L + m
 *                             and K = neighbors / 2; for Potts, n x K x H x W
 * bottom[2]  confidence C,    n x 1 x H x W; optional, for Potts. Each label
 * then solves (lambda C + Laplacian(weights)) x = C B top[0]     scores x, n x
 * L x H x W; may be bottom[0]
 *
 * The options are in densegcrf.proto.
 */
template <typename Dtype>
class SparseGCRFLayer : public GCRFLayer<Dtype, densegcrf::SparseShape> {
 public:
  explicit SparseGCRFLayer(const LayerParameter& param)
      : GCRFLayer<Dtype, densegcrf::SparseShape>(param) {}
  void LayerSetUp(const vector<Blob<Dtype>*>& bottom,
                  const vector<Blob<Dtype>*>& top) override;
  void Reshape(const vector<Blob<Dtype>*>& bottom,
               const vector<Blob<Dtype>*>& top) override;
  const char* type() const override { return "SparseGCRF"; }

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

  densegcrf::SparseShape ShapeOf(
      const vector<Blob<Dtype>*>& bottom) const override;

  static Blob<Dtype>* Confidence(const vector<Blob<Dtype>*>& bottom) {
    return bottom.size() > 2 ? bottom[2] : nullptr;
  }

  int neighbors_ = 4;
  bool potts_ = false;
  densegcrf::SparseSolver<densegcrf::CpuSparseBackend<Dtype>> cpu_solver_;
  shared_ptr<Gpu> gpu_;
};

}  // namespace caffe

#endif  // CAFFE_SPARSE_GCRF_LAYER_HPP_
