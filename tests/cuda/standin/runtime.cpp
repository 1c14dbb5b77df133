// Jumping between the threads' stacks is deliberate.
#undef _FORTIFY_SOURCE

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "cuda_runtime.h"

dim3 gridDim, blockIdx, threadIdx;

namespace standin {
namespace {

constexpr std::size_t kPage = 1 << 16;  // A multiple of any processor's.
constexpr std::size_t kStack = 1 << 16;

struct Allocation {
  char* pages;
  std::size_t length, bytes;
};
std::map<const char*, Allocation> allocations;
cudaStream_t last_stream = nullptr;

struct Thread {
  jmp_buf resume;
  bool started = false, finished = false;
  std::vector<char> stack = std::vector<char>(kStack);
};
Thread threads[1024];
jmp_buf scheduler;
const std::function<void()>* kernel = nullptr;

void ThreadMain() {
  while (true) {
    (*kernel)();
    threads[threadIdx.x].finished = true;
    __syncthreads();
  }
}

// Runs the current thread up to its next barrier, or to its end.
__attribute__((noinline)) void Resume() {
  if (_setjmp(scheduler)) return;
  Thread& thread = threads[threadIdx.x];
  if (thread.started) _longjmp(thread.resume, 1);
  thread.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = thread.stack.data();
  context.uc_stack.ss_size = kStack;
  makecontext(&context, ThreadMain, 0);
  setcontext(&context);
}

void RunBlock(unsigned count) {
  static bool backwards = false;
  backwards = !backwards;
  for (unsigned finished = 0; finished < count;) {
    for (unsigned i = 0; i < count; ++i) {
      threadIdx.x = backwards ? count - 1 - i : i;
      Resume();
      finished += std::exchange(threads[threadIdx.x].finished, false);
    }
    Require(finished == 0 || finished == count, "every thread at each barrier");
  }
}

void Protect(int protection) {
  for (const auto& entry : allocations) {
    mprotect(entry.second.pages, entry.second.length, protection);
  }
}

}  // namespace

void Require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "The stand-in expected %s.\n", what);
  std::abort();
}

bool IsOnDevice(const void* start, std::size_t bytes) {
  const char* first = static_cast<const char*>(start);
  auto found = allocations.upper_bound(first);
  if (found == allocations.begin()) return false;
  --found;
  return first + bytes <= found->first + found->second.bytes;
}

void OnDevice(cudaStream_t stream, const std::function<void()>& work) {
  Require(stream == last_stream, "work on the caller's stream");
  Protect(PROT_READ | PROT_WRITE);
  work();
  Protect(PROT_NONE);
}

void RunGrid(dim3 grid, dim3 block, const std::function<void()>& thread) {
  Require(grid.x > 0 && grid.y > 0 && grid.y <= 65535, "a valid grid");
  Require(block.x > 0 && block.x <= 1024 && block.y == 1, "a valid block");
  gridDim = grid;
  kernel = &thread;
  for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) RunBlock(block.x);
  }
}

}  // namespace standin

using namespace standin;

void __syncthreads() {
  if (!_setjmp(threads[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  const std::size_t length = (bytes + kPage - 1) / kPage * kPage;
  void* mapped = mmap(nullptr, length + kPage, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return cudaErrorMemoryAllocation;
  char* pages = static_cast<char*>(std::memset(mapped, 0xff, length));
  mprotect(pages, length + kPage, PROT_NONE);
  *memory = pages + length - bytes;
  allocations[pages + length - bytes] = {pages, length, bytes};
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const auto found = allocations.find(static_cast<char*>(memory));
  Require(found != allocations.end(), "to free what was allocated");
  munmap(found->second.pages, found->second.length + kPage);
  allocations.erase(found);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  Require(IsOnDevice(to, bytes) == (kind == cudaMemcpyHostToDevice) &&
              IsOnDevice(from, bytes) == (kind == cudaMemcpyDeviceToHost),
          "a copy in the stated direction");
  OnDevice(stream, [&] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  *stream = last_stream = reinterpret_cast<cudaStream_t>(new char);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Require(stream == last_stream, "a wait on the caller's stream");
  return cudaSuccess;
}
