#include <vector>

#include "caffe/layers/gcrf_layer.cuh"
#include "caffe/layers/sparse_gcrf_layer.hpp"
#include "densegcrf/cuda/sparse_backend.cuh"

namespace caffe {

template <typename Dtype>
struct SparseGCRFLayer<Dtype>::Gpu
    : GpuState<densegcrf::SparseSolver, densegcrf::CudaSparseBackend<Dtype>> {};

template <typename Dtype>
void SparseGCRFLayer<Dtype>::Forward_gpu(const vector<Blob<Dtype>*>& bottom,
                                         const vector<Blob<Dtype>*>& top) {
  Gpu& gpu = Current(&gpu_);
  this->RunForward(gpu.solver, gpu.backend, bottom, top, Confidence(bottom));
}

template <typename Dtype>
void SparseGCRFLayer<Dtype>::Backward_gpu(const vector<Blob<Dtype>*>& top,
                                          const vector<bool>& propagate_down,
                                          const vector<Blob<Dtype>*>& bottom) {
  Gpu& gpu = Current(&gpu_);
  this->RunBackward(gpu.solver, gpu.backend, top, propagate_down, bottom,
                    Confidence(bottom));
}

INSTANTIATE_LAYER_GPU_FUNCS(SparseGCRFLayer);

}  // namespace caffe
