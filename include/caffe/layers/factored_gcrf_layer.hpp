#ifndef CAFFE_FACTORED_GCRF_LAYER_HPP_
#define CAFFE_FACTORED_GCRF_LAYER_HPP_

#include <vector>

#include "caffe/layers/gcrf_layer.hpp"
#include "caffe/util/coupling.hpp"
#include "densegcrf/cpu/factored_backend.hpp"
#include "densegcrf/factored/solver.hpp"

namespace caffe {

/**
 * @brief A 1x1 convolution and the DenseGCRF that reads it, computed without
 *        the embeddings between them.
 *
 * bottom[0]  unary scores B,  n x L x H x W
 * bottom[1]  features F,      n x C x H x W
 * top[0]     scores x,        n x L x H x W; may be bottom[0]
 * blobs[0]   weight,          (D*L) x C x 1 x 1
 * blobs[1]   bias,            D*L, if bias_term
 *
 * It reads the convolution's convolution_param, and DenseGCRF's options.
 */
template <typename Dtype>
class FactoredGCRFLayer : public GCRFLayer<Dtype, densegcrf::FactoredShape> {
 public:
  explicit FactoredGCRFLayer(const LayerParameter& param)
      : GCRFLayer<Dtype, densegcrf::FactoredShape>(param) {}
  void LayerSetUp(const vector<Blob<Dtype>*>& bottom,
                  const vector<Blob<Dtype>*>& top) override;
  void Reshape(const vector<Blob<Dtype>*>& bottom,
               const vector<Blob<Dtype>*>& top) override;
  const char* type() const override { return "FactoredGCRF"; }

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
  using Blobs = vector<Blob<Dtype>*>;
  struct Gpu;  // Only the .cu file can see the CUDA back end.

  densegcrf::FactoredShape ShapeOf(const Blobs& bottom) const override;
  void MakeParameters(int channels);

  // Null for a bias that the layer doesn't have.
  Blob<Dtype>* Parameter(std::size_t i) const {
    return i < this->blobs_.size() ? this->blobs_[i].get() : nullptr;
  }

  template <typename Solver, typename Backend>
  void Solve(Solver& solver, Backend& backend, const Blobs& bottom,
             const Blobs& top) {
    using In = BlobMemory<Dtype, Backend::kOnHost>;
    this->GuardForward(top, [&] {
      solver.Forward(
          backend, this->options_, ShapeOf(bottom), In::Data(bottom[0]),
          {In::Data(bottom[1]), In::Data(Parameter(0)), In::Data(Parameter(1))},
          In::MutableData(top[0]));
    });
  }

  template <typename Solver, typename Backend>
  void Differentiate(Solver& solver, Backend& backend, const Blobs& top,
                     const vector<bool>& propagate_down, const Blobs& bottom) {
    using In = BlobMemory<Dtype, Backend::kOnHost>;
    const bool weight = this->param_propagate_down(0);
    const bool bias = this->param_propagate_down(1);
    const bool wanted =
        propagate_down[0] || propagate_down[1] || weight || bias;
    this->GuardBackward(top, bottom, wanted, [&] {
      solver.Backward(backend, ShapeOf(bottom), In::Data(bottom[1]),
                      In::Diff(top[0]),
                      In::MutableDiff(bottom[0], propagate_down[0]),
                      {In::MutableDiff(bottom[1], propagate_down[1]),
                       In::MutableDiff(Parameter(0), weight),
                       In::MutableDiff(Parameter(1), bias)},
                      /*accumulate=*/true);
    });
  }

  Coupling coupling_;
  densegcrf::FactoredSolver<densegcrf::CpuFactoredBackend<Dtype>> cpu_solver_;
  shared_ptr<Gpu> gpu_;
};

}  // namespace caffe

#endif  // CAFFE_FACTORED_GCRF_LAYER_HPP_
