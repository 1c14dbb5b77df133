// Errors, memory and kernel launches for the CUDA back ends. Nothing here is
// newer than CUDA 11.0.
#ifndef DENSEGCRF_CUDA_SUPPORT_CUH_
#define DENSEGCRF_CUDA_SUPPORT_CUH_

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <memory>
#include <stdexcept>
#include <string>

#include "densegcrf/problem.hpp"

namespace densegcrf {

constexpr int kBlockThreads = 256;

inline void Check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the caller's next check would report it again.
  throw std::runtime_error(
      std::string("CUDA failed: ") + cudaGetErrorString(status) +
      (status == cudaErrorMemoryAllocation
           ? ". Use a smaller batch, D or image."
           : ". Check that densegcrf was built for this GPU and driver."));
}

inline void Check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error("cuBLAS failed with status " +
                           std::to_string(static_cast<int>(status)) +
                           ". Check that the GPU has memory to spare.");
}

// Uninitialised device memory that only ever grows.
template <typename T>
class DeviceBuffer {
 public:
  // Growing discards the contents. cudaFree() first waits for the device.
  void Reserve(Index count) {
    if (count <= capacity_) return;
    storage_.reset();
    capacity_ = 0;
    void* memory = nullptr;
    Check(cudaMalloc(&memory, count * sizeof(T)));
    storage_.reset(memory);
    capacity_ = count;
  }

  T* data() const { return static_cast<T*>(storage_.get()); }

 private:
  struct Free {
    void operator()(void* memory) const { cudaFree(memory); }
  };

  std::unique_ptr<void, Free> storage_;
  Index capacity_ = 0;
};

template <typename T>
struct Exactly {
  using Type = T;
};

// Queues a kernel, with its arguments converted to its parameters' types.
template <typename... Parameters>
void Launch(void (*kernel)(Parameters...), dim3 grid, cudaStream_t stream,
            typename Exactly<Parameters>::Type... arguments) {
  void* pointers[] = {&arguments...};
  Check(
      cudaLaunchKernel(kernel, grid, dim3(kBlockThreads), pointers, 0, stream));
}

// Enough blocks to give each item a thread, up to a limit.
inline unsigned BlocksFor(Index items, Index limit) {
  const Index blocks = (items + kBlockThreads - 1) / kBlockThreads;
  return static_cast<unsigned>(blocks < 1       ? 1
                               : blocks < limit ? blocks
                                                : limit);
}

// Calls function(i) for this thread's share of the grid's items.
template <typename Function>
__device__ void ForOwnItems(Index count, const Function& function) {
  for (Index i = Index{blockIdx.x} * kBlockThreads + threadIdx.x; i < count;
       i += Index{gridDim.x} * kBlockThreads) {
    function(i);
  }
}

template <typename Function>
__global__ void ForEachKernel(Index count, Function function) {
  ForOwnItems(count, function);
}

// Every thread of the block must call this, and gets the total.
template <typename V>
__device__ V BlockSum(V value) {
  __shared__ V sums[kBlockThreads];
  const int thread = threadIdx.x;
  sums[thread] = value;
  __syncthreads();
  for (int half = kBlockThreads / 2; half > 0; half /= 2) {
    if (thread < half) sums[thread] = sums[thread] + sums[thread + half];
    __syncthreads();
  }
  const V total = sums[0];
  __syncthreads();  // Or the next call could overwrite it first.
  return total;
}

// What both back ends do alike: queue work on a cuBLAS handle's stream.
class CudaQueue {
 public:
  template <typename U>
  using Buffer = DeviceBuffer<U>;
  static constexpr bool kOnHost = false;
  static constexpr int kStepsPerCheck = 8;

  // The handle stays the caller's.
  explicit CudaQueue(cublasHandle_t handle) : handle_(handle) {}

  template <typename U>
  U Read(const U* value) const {
    U copy;
    Check(cudaMemcpyAsync(&copy, value, sizeof copy, cudaMemcpyDeviceToHost,
                          stream_));
    Check(cudaStreamSynchronize(stream_));
    return copy;
  }

  template <typename Function>
  void ForEach(Index count, Function function) const {
    Launch(ForEachKernel<Function>, BlocksFor(count, 4096), stream_, count,
           function);
  }

 protected:
  void FindStream() { Check(cublasGetStream(handle_, &stream_)); }

  cublasHandle_t handle_;
  cudaStream_t stream_ = nullptr;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CUDA_SUPPORT_CUH_
