// Tells Python about the GPUs. pycaffe can't be asked: choosing a GPU that
// isn't there kills the process.
#include <cstdio>

#include "caffe/common.hpp"

// Writes the GPU's name, and returns its free memory in bytes; or returns -1 if
// this Caffe can't use such a GPU.
extern "C" double densegcrf_describe_gpu([[maybe_unused]] int index,
                                         [[maybe_unused]] char* name,
                                         [[maybe_unused]] int capacity) {
#ifndef CPU_ONLY
  cudaDeviceProp properties;
  std::size_t free, total;
  if (cudaGetDeviceProperties(&properties, index) == cudaSuccess &&
      cudaSetDevice(index) == cudaSuccess &&
      cudaMemGetInfo(&free, &total) == cudaSuccess) {
    std::snprintf(name, capacity, "%s", properties.name);
    return free;
  }
  cudaGetLastError();  // Or Caffe's next check would find this error.
#endif
  return -1;
}
