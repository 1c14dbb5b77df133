// Shares the sparse solver's work among threads.
#include "densegcrf/cpu/sparse_backend.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <numeric>

#include "kernels.hpp"
#include "threads.hpp"

namespace densegcrf {
namespace {

// A thread is worth waking for a loop over this many entries, and for a share
// of each step with this many weights.
constexpr Index kEntriesPerThread = 8192;
constexpr Index kWeightsPerThread = 65536;
// A thread is worth waking for whole solves with this many couplings.
constexpr Index kCouplingsPerWorker = 2048;
// Beyond this size, images would push each other's weights out of the cache.
constexpr Index kCachedWeightBytes = 8 << 20;
// A run this long lets prefetching get up to speed, while its scores and sums
// stay in cache from one tile to the next.
constexpr Index kRunPixels = 4352;
constexpr int kMaxThreads = 256;

// The first of the items that are a thread's share, in whole vectors.
Index ShareStart(Index count, int thread, int threads) {
  return thread == threads ? count : count * thread / threads / 16 * 16;
}

// A thread's sums cover its band of pixels, and the ends of their edges.
Index BandStride(const Grid& grid, int threads) {
  return (grid.pixels() / threads + grid.reach()) / 32 * 32 + 80;
}

}  // namespace

void AdviseHugePages([[maybe_unused]] void* data,
                     [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kPage = 2 << 20;
  const auto start = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t first = (start + kPage - 1) / kPage * kPage;
  const std::uintptr_t last = (start + bytes) / kPage * kPage;
  if (first < last) {
    madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
  }
#endif
}

template <typename T>
int CpuSparseBackend<T>::Prepare(const SparseShape& shape) {
  avx2_ = &ActiveKernels() != &kBaselineKernels;
  const Grid grid = shape.grid();
  const Index available = std::min(AvailableThreads(), kMaxThreads);
  const auto useful = [&](Index a, Index b) {
    return static_cast<int>(std::clamp<Index>(std::min(a, b), 1, available));
  };
  const Index couplings =
      shape.potts ? shape.size() * grid.directions : shape.weights();
  workers_ = useful(Index{shape.batch} * (shape.potts ? shape.labels + 1 : 1),
                    shape.batch * couplings / kCouplingsPerWorker);
  threads_ = 1;
  if (shape.potts) return workers_;

  // An edge may end in the next thread's band, but not beyond it.
  const int threads = useful(shape.weights() / kWeightsPerThread,
                             grid.pixels() / (grid.reach() + 16));
  const bool cached = shape.weights() * Index{sizeof(T)} <= kCachedWeightBytes;
  const bool by_image = workers_ > threads || (workers_ == threads && cached &&
                                               shape.batch % workers_ == 0);
  const int parts = by_image ? workers_ : threads;

  // These belong to the calling thread, so that short-lived solvers don't pay
  // for fresh pages on every call.
  thread_local HostBuffer<T> inside;
  thread_local HostBuffer<double> scratch;
  inside.Reserve(grid.directions * grid.pixels());
  for (int k = 0; k < grid.directions; ++k) {
    T* plane = inside.data() + k * grid.pixels();
    std::fill_n(plane, grid.pixels(), T{1});
    ZeroOutside(*this, grid, k, plane);
  }
  if (!by_image) workers_ = 1, threads_ = threads;
  scratch_per_thread_ = shape.labels * BandStride(grid, threads_);
  scratch.Reserve(parts * scratch_per_thread_);
  inside_ = inside.data();
  scratch_ = scratch.data();
  return workers_;
}

// A task's result doesn't depend on its worker, so the next one free takes it.
template <typename T>
void CpuSparseBackend<T>::RunTasks(
    Index count,
    const std::function<void(CpuSparseBackend&, int, Index)>& run) {
  std::atomic<Index> next{0};
  const int workers = count > 1 ? workers_ : 1;
  std::mutex mutex;
  std::exception_ptr failure;
  Index failed = count;
  RunParts(workers, [&](int number) {
    CpuSparseBackend worker = *this;
    worker.scratch_ += number * scratch_per_thread_;
    for (Index task; (task = next++) < count;) {
      try {
        run(worker, number, task);
      } catch (...) {
        const std::lock_guard<std::mutex> lock(mutex);
        if (task < failed) failed = task, failure = std::current_exception();
      }
    }
  });
  if (failure) std::rethrow_exception(failure);
}

template <typename T>
Sums CpuSparseBackend<T>::ShareLoop(
    Index count, const std::function<Sums(Index, Index)>& loop) const {
  if (count < threads_ * kEntriesPerThread / 2) return loop(0, count);
  Sums parts[kMaxThreads];
  RunParts(threads_, [&](int thread) {
    parts[thread] = loop(ShareStart(count, thread, threads_),
                         ShareStart(count, thread + 1, threads_));
  });
  return std::accumulate(parts, parts + threads_, Sums{});
}

// Calls kernel(run, first pixel) on the edges that start in a thread's band,
// apart from those that would end beyond the last pixel.
template <typename T>
template <typename Kernel>
void CpuSparseBackend<T>::ForEachRun(Blocks<T> blocks, int thread,
                                     const Kernel& kernel) const {
  const Index pixels = blocks.grid.pixels();
  const Index block = pixels * blocks.labels * blocks.labels;
  const Index begin = ShareStart(pixels, thread, threads_);
  const Index band = ShareStart(pixels, thread + 1, threads_) - begin;
  const int runs = static_cast<int>((band + kRunPixels - 1) / kRunPixels);
  for (int run = 0; run < runs; ++run) {
    const Index first = begin + ShareStart(band, run, runs);
    const Index end = begin + ShareStart(band, run + 1, runs);
    for (int k = 0; k < blocks.grid.directions; ++k) {
      const Index offset = blocks.grid.Offset(k);
      kernel(Run<T>{blocks.weights + k * block + first,
                    inside_ + k * pixels + first, blocks.labels, pixels, offset,
                    std::min(end, pixels - offset) - first},
             first);
    }
  }
}

// Each thread has kernel(run, first pixel, sums, stride) add to sums of its
// own, which are then joined where they overlap.
template <typename T>
template <typename V, typename Kernel>
void CpuSparseBackend<T>::SumRows(Blocks<T> blocks, V* out,
                                  const Kernel& kernel) const {
  const Index pixels = blocks.grid.pixels();
  const Index stride = BandStride(blocks.grid, threads_);
  const auto start = [&](int thread) {
    return ShareStart(pixels, thread, threads_);
  };
  const auto sums = [&](int thread) {
    return reinterpret_cast<V*>(scratch_ + thread * scratch_per_thread_);
  };
  RunParts(threads_, [&](int thread) {
    std::fill_n(sums(thread), blocks.labels * stride, V{0});
    ForEachRun(blocks, thread, [&](const Run<T>& run, Index first) {
      kernel(run, first, sums(thread) + (first - start(thread)), stride);
    });
  });
  RunParts(threads_, [&](int thread) {
    for (int label = 0; label < blocks.labels; ++label) {
      V* band = out + label * pixels + start(thread);
      std::copy_n(sums(thread) + label * stride,
                  start(thread + 1) - start(thread), band);
      if (thread == 0) continue;
      const V* spilt = sums(thread - 1) + label * stride +
                       (start(thread) - start(thread - 1));
      for (Index i = 0; i < blocks.grid.reach(); ++i) band[i] += spilt[i];
    }
  });
}

template <typename T>
void CpuSparseBackend<T>::Degrees(Blocks<T> blocks, T* out) const {
  const auto add = KernelsFor<T>().add_degrees;
  SumRows(blocks, out,
          [&](const Run<T>& run, Index first, T* sums, Index stride) {
            add(run, out + first, sums, stride);
          });
}

template <typename T>
template <typename V>
void CpuSparseBackend<T>::Pulls(Blocks<T> blocks, const V* x, V* out) const {
  const auto add = PassKernelsFor<T, V>().add_pulls;
  SumRows(blocks, out,
          [&](const Run<T>& run, Index first, V* sums, Index stride) {
            add(run, x + first, sums, stride);
          });
}

template <typename T>
void CpuSparseBackend<T>::Slopes(Blocks<T> blocks, const double* x,
                                 const double* g, T* out) const {
  const auto write = KernelsFor<T>().write_slopes;
  const Index pixels = blocks.grid.pixels();
  const Index planes = Index{blocks.labels} * blocks.labels;
  RunParts(threads_, [&](int thread) {
    ForEachRun(blocks, thread, [&](const Run<T>& run, Index first) {
      write(run, x + first, g + first, out + (run.weights - blocks.weights));
    });
  });
  for (int k = 0; k < blocks.grid.directions; ++k) {
    const Index rest = std::min(blocks.grid.Offset(k), pixels);
    for (Index plane = k * planes; plane < (k + 1) * planes; ++plane) {
      std::fill_n(out + (plane + 1) * pixels - rest, rest, T{0});
    }
  }
}

DENSEGCRF_INSTANTIATE_SPARSE_BACKEND(CpuSparseBackend);

}  // namespace densegcrf
