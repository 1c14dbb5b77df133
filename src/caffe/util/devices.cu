// Tells Python about the GPUs. pycaffe can't be asked: choosing a GPU that
// can't be used kills the process. Each function that can fail returns CUDA's
// status. A plugin for a CPU-only Caffe has none of them.
#include <cuda_runtime.h>

#include <cstdio>

namespace {

// It is compiled for the same architectures as the layers' kernels.
__global__ void Nothing() {}

cudaError_t Measure(int index, double* free_bytes) {
  std::size_t free = 0, total = 0;
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(index);
  if (status == cudaSuccess) status = cudaMemGetInfo(&free, &total);
  if (status == cudaSuccess) {
    status = cudaFuncGetAttributes(&attributes, Nothing);
  }
  *free_bytes = static_cast<double>(free);
  return status;
}

}  // namespace

extern "C" const char* densegcrf_cuda_error(int status) {
  return cudaGetErrorString(static_cast<cudaError_t>(status));
}

// The versions are 1000 * major + 10 * minor. With no driver, its version is 0.
extern "C" int densegcrf_count_gpus(int* count, int* driver, int* toolkit) {
  *toolkit = CUDART_VERSION;
  cudaDriverGetVersion(driver);
  const cudaError_t status = cudaGetDeviceCount(count);
  cudaGetLastError();  // Or a layer's next check would find this error.
  return status;
}

// The current GPU stays as it was: Caffe::SetDevice replaces Caffe's cuBLAS
// handle only if it finds another GPU current.
extern "C" int densegcrf_describe_gpu(int index, char* name, int capacity,
                                      double* free_bytes) {
  int previous = 0;
  cudaDeviceProp properties;
  cudaError_t status = cudaGetDevice(&previous);
  if (status == cudaSuccess) {
    status = cudaGetDeviceProperties(&properties, index);
  }
  if (status == cudaSuccess) {
    std::snprintf(name, capacity, "%s (sm_%d%d)", properties.name,
                  properties.major, properties.minor);
    status = Measure(index, free_bytes);
    cudaSetDevice(previous);
  }
  cudaGetLastError();
  return status;
}
