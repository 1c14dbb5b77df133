#include <vector>

#include "caffe/layers/factored_gcrf_layer.hpp"
#include "caffe/layers/gcrf_layer.cuh"
#include "densegcrf/cuda/factored_backend.cuh"

namespace caffe {

template <typename Dtype>
struct FactoredGCRFLayer<Dtype>::Gpu
    : GpuState<densegcrf::FactoredSolver,
               densegcrf::CudaFactoredBackend<Dtype>> {};

template <typename Dtype>
void FactoredGCRFLayer<Dtype>::Forward_gpu(const vector<Blob<Dtype>*>& bottom,
                                           const vector<Blob<Dtype>*>& top) {
  Gpu& gpu = Current(&gpu_);
  Solve(gpu.solver, gpu.backend, bottom, top);
}

template <typename Dtype>
void FactoredGCRFLayer<Dtype>::Backward_gpu(
    const vector<Blob<Dtype>*>& top, const vector<bool>& propagate_down,
    const vector<Blob<Dtype>*>& bottom) {
  Gpu& gpu = Current(&gpu_);
  Differentiate(gpu.solver, gpu.backend, top, propagate_down, bottom);
}

INSTANTIATE_LAYER_GPU_FUNCS(FactoredGCRFLayer);

}  // namespace caffe
