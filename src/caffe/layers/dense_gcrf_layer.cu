#include <vector>

#include "caffe/layers/dense_gcrf_layer.hpp"
#include "caffe/layers/gcrf_layer.cuh"
#include "densegcrf/cuda/backend.cuh"

namespace caffe {

template <typename Dtype>
struct DenseGCRFLayer<Dtype>::Gpu
    : GpuState<densegcrf::DenseSolver, densegcrf::CudaBackend<Dtype>> {};

template <typename Dtype>
void DenseGCRFLayer<Dtype>::Forward_gpu(const vector<Blob<Dtype>*>& bottom,
                                        const vector<Blob<Dtype>*>& top) {
  Gpu& gpu = Current(&gpu_);
  this->RunForward(gpu.solver, gpu.backend, bottom, top);
}

template <typename Dtype>
void DenseGCRFLayer<Dtype>::Backward_gpu(const vector<Blob<Dtype>*>& top,
                                         const vector<bool>& propagate_down,
                                         const vector<Blob<Dtype>*>& bottom) {
  Gpu& gpu = Current(&gpu_);
  this->RunBackward(gpu.solver, gpu.backend, top, propagate_down, bottom);
}

INSTANTIATE_LAYER_GPU_FUNCS(DenseGCRFLayer);

}  // namespace caffe
