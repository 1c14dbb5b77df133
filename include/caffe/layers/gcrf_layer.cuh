#ifndef CAFFE_GCRF_LAYER_CUH_
#define CAFFE_GCRF_LAYER_CUH_

#include "caffe/common.hpp"

namespace caffe {

// What a G-CRF layer keeps on a GPU.
template <template <typename> class Solver, typename Backend>
struct GpuState {
  cublasHandle_t handle = Caffe::cublas_handle();
  Backend backend{handle};
  Solver<Backend> solver;
};

// Caffe has a handle for each thread, and replaces it when the device changes.
template <typename State>
State& Current(shared_ptr<State>* state) {
  if (!*state || (*state)->handle != Caffe::cublas_handle()) {
    state->reset(new State);
  }
  return **state;
}

}  // namespace caffe

#endif  // CAFFE_GCRF_LAYER_CUH_
