#include <vector>

#include "caffe/layers/dense_gcrf_layer.hpp"
#include "caffe/util/plugin_layer.hpp"
#include "densegcrf/cuda_backend.cuh"

namespace caffe {

template <typename Dtype>
struct DenseGCRFLayer<Dtype>::Gpu {
  // Caffe has a handle for each thread, and replaces it when the device
  // changes.
  static Gpu& Current(shared_ptr<Gpu>* gpu) {
    if (!*gpu || (*gpu)->handle != Caffe::cublas_handle()) gpu->reset(new Gpu);
    return **gpu;
  }

  cublasHandle_t handle = Caffe::cublas_handle();
  densegcrf::CudaBackend<Dtype> backend{handle};
  densegcrf::DenseSolver<densegcrf::CudaBackend<Dtype>> solver;
};

template <typename Dtype>
void DenseGCRFLayer<Dtype>::Forward_gpu(const vector<Blob<Dtype>*>& bottom,
                                        const vector<Blob<Dtype>*>& top) {
  if (top[0]->count() == 0) return;
  WithLayerName(this->layer_param_, [&] {
    Gpu& gpu = Gpu::Current(&gpu_);
    gpu.solver.Forward(gpu.backend, options_, ShapeOf(bottom),
                       bottom[0]->gpu_data(), bottom[1]->gpu_data(),
                       top[0]->mutable_gpu_data());
  });
}

template <typename Dtype>
void DenseGCRFLayer<Dtype>::Backward_gpu(const vector<Blob<Dtype>*>& top,
                                         const vector<bool>& propagate_down,
                                         const vector<Blob<Dtype>*>& bottom) {
  WithLayerName(this->layer_param_, [&] {
    if (!HasBackwardWork(top, propagate_down, bottom)) return;
    Gpu& gpu = Gpu::Current(&gpu_);
    gpu.solver.Backward(
        gpu.backend, ShapeOf(bottom), bottom[1]->gpu_data(), top[0]->gpu_diff(),
        propagate_down[0] ? bottom[0]->mutable_gpu_diff() : nullptr,
        propagate_down[1] ? bottom[1]->mutable_gpu_diff() : nullptr);
  });
}

INSTANTIATE_LAYER_GPU_FUNCS(DenseGCRFLayer);

}  // namespace caffe
