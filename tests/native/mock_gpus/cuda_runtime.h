// As much of the CUDA runtime as devices.cu uses, over GPUs that a test sets.
#include <cstddef>
#include <cstdio>

#define __global__
#define CUDART_VERSION 12090

extern "C" {
int gpu_count, driver_version, current_gpu;
int count_status, memory_status, kernel_status;
}

enum cudaError_t : int { cudaSuccess };
struct cudaFuncAttributes {};
struct cudaDeviceProp {
  char name[256];
  int major = 8, minor = 6;
};

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "its own words"; }
inline void cudaDriverGetVersion(int* version) { *version = driver_version; }

inline cudaError_t cudaGetDeviceCount(int* count) {
  *count = gpu_count;
  return cudaError_t(count_status);
}

inline cudaError_t cudaGetDevice(int* index) {
  *index = current_gpu;
  return cudaSuccess;
}

inline cudaError_t cudaSetDevice(int index) {
  current_gpu = index;
  return cudaSuccess;
}

inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* gpu, int index) {
  std::snprintf(gpu->name, sizeof gpu->name, "Mock %d", index);
  return cudaSuccess;
}

inline cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = *total = 1000 + current_gpu;
  return cudaError_t(memory_status);
}

inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)()) {
  return cudaError_t(kernel_status);
}
