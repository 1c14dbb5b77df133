// A stand-in for the CUDA runtime, so that a host compiler can build and run
// the CUDA back end, kernels included. It is strict where a GPU would be:
//
// - Device memory starts as NaN, ends at a guard page, and can be touched only
//   during a kernel, a copy or a cuBLAS call.
// - A block's threads take turns between barriers, in alternating order, so a
//   missing barrier gives wrong numbers.
// - All work must be queued on the stream that was created last.
//
// It shows nothing about speed, asynchrony or the real libraries' rounding.
#ifndef DENSEGCRF_STANDIN_CUDA_RUNTIME_H_
#define DENSEGCRF_STANDIN_CUDA_RUNTIME_H_

#include <cstddef>
#include <functional>
#include <utility>

#define __global__
#define __device__
#define __shared__ static

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {}
  unsigned x, y;
};
extern dim3 gridDim, blockIdx, threadIdx;
void __syncthreads();

enum cudaError_t { cudaSuccess, cudaErrorMemoryAllocation };
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost };
using cudaStream_t = struct CUstream_st*;

cudaError_t cudaMalloc(void** memory, std::size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaStreamCreate(cudaStream_t* stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "out of memory"; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

namespace standin {

// Ends the program unless the condition holds.
void Require(bool condition, const char* what);
bool IsOnDevice(const void* start, std::size_t bytes);
// Runs `work` with device memory unlocked.
void OnDevice(cudaStream_t stream, const std::function<void()>& work);
void RunGrid(dim3 grid, dim3 block, const std::function<void()>& thread);

template <typename... Parameters, std::size_t... kIndex>
void Call(void (*kernel)(Parameters...), void** arguments,
          std::index_sequence<kIndex...>) {
  kernel(*static_cast<Parameters*>(arguments[kIndex])...);
}

}  // namespace standin

template <typename... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid,
                             dim3 block, void** arguments, std::size_t,
                             cudaStream_t stream) {
  standin::OnDevice(stream, [&] {
    standin::RunGrid(grid, block, [&] {
      standin::Call(kernel, arguments,
                    std::index_sequence_for<Parameters...>{});
    });
  });
  return cudaSuccess;
}

#endif  // DENSEGCRF_STANDIN_CUDA_RUNTIME_H_
