// What the dense and the factored back ends share: sizes, scratch memory, and
// how a batch is dealt out to threads.
#ifndef DENSEGCRF_CPU_SHARING_HPP_
#define DENSEGCRF_CPU_SHARING_HPP_

#include <sys/mman.h>

#include <algorithm>
#include <memory>

#include "densegcrf/cpu/backend.hpp"
#include "kernels.hpp"
#include "threads.hpp"

namespace densegcrf {

// Beyond these sizes, an array is unlikely to stay in the last-level cache:
// alone, or beside another of its size.
constexpr Index kCachedBytes = 24 << 20;
constexpr Index kCachedPairBytes = 12 << 20;

inline Index DivideUp(Index value, Index divisor) {
  return (value + divisor - 1) / divisor;
}

inline Index RoundUp(Index value, Index multiple) {
  return DivideUp(value, multiple) * multiple;
}

template <typename T>
Index Bytes(int rows, Index columns) {
  return rows * columns * static_cast<Index>(sizeof(T));
}

inline int GramStride(int dimension) {
  return static_cast<int>(RoundUp(dimension, kGramAlignment));
}

inline Index GramSize(int dimension) {
  return Index{GramStride(dimension) + kMaxTileRows} * GramStride(dimension);
}

// Adds one thread's share of a pass to the total.
inline void AddTo(Statistics* total, const Statistics& part) {
  total->fingerprint.sum += part.fingerprint.sum;
  total->fingerprint.magnitude += part.fingerprint.magnitude;
  total->input_squared += part.input_squared;
  total->x_squared += part.x_squared;
}

// Scratch memory belongs to the calling thread, so that short-lived solvers
// don't pay for fresh pages on every call.
inline double* ReserveScratch(Index count) {
  thread_local HostBuffer<double> scratch;
  scratch.Reserve(count);
  return scratch.data();
}

// Faulting in a fresh array by small pages takes longer than the whole solve.
// NumPy asks for large pages by itself, but PyTorch and Caffe don't.
inline void PreferLargePages([[maybe_unused]] void* start,
                             [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kLargePage = 2 << 20;
  if (std::align(kLargePage, kLargePage, start, bytes)) {
    madvise(start, bytes / kLargePage * kLargePage, MADV_HUGEPAGE);
  }
#endif
}

// Calls solve(backend, image) for each image, where one image can use
// `threads`. Whole images share out best, since even their factorisations
// overlap, unless they would push each other out of the cache. The rest are
// split by columns.
template <typename Backend, typename Base, typename Solve>
void ShareImages(Backend& backend, Team Base::* team, int batch, int threads,
                 bool may_overlap, bool cached, Index scratch_per_thread,
                 const Solve& solve) {
  ActiveKernels();  // May throw, which a worker thread must not.
  const int teams = std::min(AvailableThreads(), batch);
  const bool by_image = may_overlap && teams > 1 && teams >= threads &&
                        (teams > threads || cached);
  const int whole = by_image ? batch / teams * teams : 0;
  const Team all{
      threads,
      ReserveScratch((by_image ? teams : threads) * scratch_per_thread),
      scratch_per_thread};
  if (by_image) {
    RunParts(teams, [&](int number) {
      Backend worker = backend;
      worker.*team = {1, all.ScratchOf(number), scratch_per_thread};
      for (int image = number; image < whole; image += teams) {
        solve(worker, image);
      }
    });
  }
  backend.*team = all;
  for (int image = whole; image < batch; ++image) solve(backend, image);
}

}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_SHARING_HPP_
