// Shares the back end's operations among threads, and adds up their parts.
#include "densegcrf/cpu/backend.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <type_traits>

#include "kernels.hpp"
#include "threads.hpp"

namespace densegcrf {
namespace {

// A thread is worth waking for this many entries of A.
constexpr Index kEntriesPerThread = 16384;
// From this D on, the faster products pay for rounding to int16.
constexpr int kMinInt16Dimension = 32;
// Beyond these sizes, an array is unlikely to stay in the last-level cache:
// alone, or beside another of its size.
constexpr Index kCachedBytes = 24 << 20;
constexpr Index kCachedPairBytes = 12 << 20;
constexpr Index kDoublesPerLine = 8;

Index DivideUp(Index value, Index divisor) {
  return (value + divisor - 1) / divisor;
}

// Chunks are of one width, and even in number, so that they share out well. The
// width depends on N alone, so a fingerprint doesn't depend on the threads.
Index ChunkWidth(Index columns) {
  const Index chunks = 2 * DivideUp(columns, 2 * kChunk);
  return std::max<Index>(256, DivideUp(DivideUp(columns, chunks), 32) * 32);
}

template <typename T>
Index Bytes(int rows, Index columns) {
  return rows * columns * static_cast<Index>(sizeof(T));
}

int GramStride(int dimension) {
  return static_cast<int>(DivideUp(dimension, kGramAlignment) * kGramAlignment);
}

Index GramSize(int dimension) {
  return Index{GramStride(dimension) + kMaxTileRows} * GramStride(dimension);
}

Index PackedSize(int dimension) {
  return Index{GramStride(dimension) + kMaxTileRows} *
         (kChunk + kPackedRowPadding / sizeof(double));
}

// Each thread sums a Gram matrix of its own, so it needs at least D columns for
// that to take no more memory than its share of A.
int UsefulThreads(const Shape& shape) {
  const Index useful =
      std::min({shape.dimension * shape.size / kEntriesPerThread,
                DivideUp(shape.size, ChunkWidth(shape.size)),
                shape.size / shape.dimension});
  return static_cast<int>(std::clamp<Index>(useful, 1, AvailableThreads()));
}

bool UsesInt16(int dimension) {
  return dimension >= kMinInt16Dimension && ActiveKernels().int16_gram;
}

template <typename T>
GramKernel<T> GramKernelFor(GramPrecision precision, int dimension) {
  if constexpr (std::is_same_v<T, float>) {
    if (precision == GramPrecision::kRough) {
      return UsesInt16(dimension) ? ActiveKernels().int16_gram
                                  : ActiveKernels().float_gram;
    }
  }
  return KernelsFor<T>().precise_gram;
}

// Scratch memory belongs to the calling thread, so that short-lived solvers
// don't pay for fresh pages on every call.
double* ReserveScratch(Index count) {
  thread_local HostBuffer<double> scratch;
  scratch.Reserve(count);
  return scratch.data();
}

// Faulting in a fresh array by small pages takes longer than the whole solve.
// NumPy asks for large pages by itself, but PyTorch and Caffe don't.
void PreferLargePages([[maybe_unused]] void* start,
                      [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kLargePage = 2 << 20;
  if (std::align(kLargePage, kLargePage, start, bytes)) {
    madvise(start, bytes / kLargePage * kLargePage, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace

// One thread's partial sums and working space, in this order.
template <typename T>
struct CpuBackend<T>::Scratch {
  static constexpr Index kStatisticsSize =
      (sizeof(Statistics) + 63) / 64 * kDoublesPerLine;

  static Index Size(int dimension, bool direct) {
    return kStatisticsSize + GramStride(dimension) +
           (direct ? GramSize(dimension) + PackedSize(dimension) : 0);
  }

  Statistics* statistics;
  double* sum;
  double* gram;
};

template <typename T>
typename CpuBackend<T>::Scratch CpuBackend<T>::ScratchOf(int thread,
                                                         int dimension) const {
  double* start = scratch_ + thread * scratch_per_thread_;
  double* sum = start + Scratch::kStatisticsSize;
  return {reinterpret_cast<Statistics*>(start), sum,
          sum + GramStride(dimension)};
}

template <typename T>
void CpuBackend<T>::RunImages(
    const Shape& shape, bool direct,
    const std::function<void(CpuBackend&, int)>& solve) {
  ActiveKernels();  // May throw, which a worker thread must not.
  // Whole images share out best, since even their factorisations overlap,
  // unless they would push each other out of the cache. The rest are split by
  // columns.
  const int threads = UsefulThreads(shape);
  const int teams = std::min(AvailableThreads(), shape.batch);
  const bool by_image =
      direct && teams > 1 && teams >= threads &&
      (teams > threads ||
       Bytes<T>(shape.dimension, shape.size) <= kCachedPairBytes) &&
      shape.batch * shape.size * shape.dimension >= 2 * kEntriesPerThread;
  const int whole = by_image ? shape.batch / teams * teams : 0;
  scratch_per_thread_ = Scratch::Size(shape.dimension, direct);
  scratch_ = ReserveScratch((by_image ? teams : threads) * scratch_per_thread_);
  if (by_image) {
    RunParts(teams, [&](int team) {
      CpuBackend worker = *this;
      worker.threads_ = 1;
      worker.scratch_ += team * scratch_per_thread_;
      for (int image = team; image < whole; image += teams) {
        solve(worker, image);
      }
    });
  }
  threads_ = threads;
  for (int image = whole; image < shape.batch; ++image) solve(*this, image);
}

// Runs kernel(chunk, first column, scratch) over A. Returns the threads' summed
// statistics, and leaves their summed vectors in `sum`, if it is given.
template <typename T>
template <typename Kernel>
Statistics CpuBackend<T>::Sweep(Matrix<T> a, Index gram_size, double* sum,
                                const Kernel& kernel) const {
  const Index width = ChunkWidth(a.columns);
  const Index chunks = DivideUp(a.columns, width);
  const bool distant = Bytes<T>(a.rows, a.columns) > kCachedBytes;
  RunParts(threads_, [&](int thread) {
    const Scratch scratch = ScratchOf(thread, a.rows);
    *scratch.statistics = {};
    std::fill_n(scratch.sum, GramStride(a.rows) + gram_size, 0.0);
    for (Index number = chunks * thread / threads_;
         number < chunks * (thread + 1) / threads_; ++number) {
      const Index column = number * width;
      const int columns = static_cast<int>(std::min(width, a.columns - column));
      kernel(Chunk<T>{a.data + column, a.columns, a.rows, columns, number,
                      distant},
             column, scratch);
    }
  });
  Statistics total = {};
  if (!sum) return total;
  std::fill_n(sum, a.rows, 0.0);
  for (int thread = 0; thread < threads_; ++thread) {
    const Scratch part = ScratchOf(thread, a.rows);
    for (int row = 0; row < a.rows; ++row) sum[row] += part.sum[row];
    total.fingerprint.sum += part.statistics->fingerprint.sum;
    total.fingerprint.magnitude += part.statistics->fingerprint.magnitude;
    total.input_squared += part.statistics->input_squared;
    total.x_squared += part.statistics->x_squared;
  }
  return total;
}

template <typename T>
template <typename U>
void CpuBackend<T>::Dot(Index count, const U* x, const U* y,
                        double* out) const {
  *out = KernelsFor<U>().dot(count, x, y);
}

// Row-major A is column-major A' to BLAS.
template <typename T>
void CpuBackend<T>::Gemv(Matrix<T> a, bool transpose, T alpha, const T* x,
                         T beta, T* y) const {
  const int columns = static_cast<int>(a.columns), step = 1;
  // Some BLAS builds multiply by a beta of zero, and so keep a stray NaN.
  if (beta == 0) std::fill_n(y, transpose ? columns : a.rows, T{0});
  gemv_(transpose ? "N" : "T", &columns, &a.rows, &alpha, a.data, &columns, x,
        &step, &beta, y, &step);
}

template <typename T>
template <typename V>
void CpuBackend<T>::Project(Matrix<T> a, const V* v, double* av,
                            Statistics* statistics) const {
  const auto project = PassKernelsFor<T, V>().project;
  const Statistics total =
      Sweep(a, 0, av, [&](const Chunk<T>& chunk, Index column, Scratch part) {
        project(chunk, v + column, part.sum, part.statistics);
      });
  statistics->fingerprint = total.fingerprint;
  statistics->input_squared = total.input_squared;
}

template <typename T>
template <typename V>
void CpuBackend<T>::Expand(Matrix<T> a, double lambda, const T* b,
                           const double* z, V* x, double* residual,
                           Statistics* statistics) const {
  const auto expand = PassKernelsFor<T, V>().expand;
  const Statistics total = Sweep(
      a, 0, residual, [&](const Chunk<T>& chunk, Index column, Scratch part) {
        expand(chunk, lambda, b + column, z, x + column, part.sum,
               part.statistics);
      });
  statistics->x_squared = total.x_squared;
  for (int row = 0; row < a.rows; ++row) {
    residual[row] = lambda * (residual[row] - z[row]);
  }
}

template <typename T>
void CpuBackend<T>::Amend(Matrix<T> a, double lambda, const double* step,
                          double norm, T* x) const {
  const auto amend = KernelsFor<T>().amend;
  Sweep(a, 0, nullptr, [&](const Chunk<T>& chunk, Index column, Scratch) {
    amend(chunk, lambda, step, norm, x + column);
  });
}

template <typename T>
Index CpuBackend<T>::FactorSize(int dimension) {
  return Index{GramStride(dimension)} * GramStride(dimension);
}

template <typename T>
void CpuBackend<T>::Factorize(Matrix<T> a, double lambda,
                              GramPrecision precision, double* factor,
                              const T* b, double* ab,
                              Statistics* statistics) const {
  const int stride = GramStride(a.rows);
  const Index gram_size = GramSize(a.rows);
  const auto add_gram = GramKernelFor<T>(precision, a.rows);
  *statistics = Sweep(a, gram_size, ab,
                      [&](const Chunk<T>& chunk, Index column, Scratch part) {
                        add_gram(chunk, b + column, part.sum, part.statistics,
                                 part.gram + gram_size, part.gram, stride);
                      });
  for (int i = 0; i < stride; ++i) {
    double* row = factor + Index{i} * stride;
    const int first = i / kGramAlignment * kGramAlignment;
    std::fill(row + first, row + stride, 0.0);
    for (int thread = 0; thread < threads_; ++thread) {
      const double* part = ScratchOf(thread, a.rows).gram + Index{i} * stride;
      for (int j = i; j < stride; ++j) row[j] += part[j];
    }
    statistics->trace += row[i];
    row[i] += lambda;
  }
  if (!ActiveKernels().cholesky(stride, factor)) {
    statistics->trace = std::numeric_limits<double>::quiet_NaN();
  }
}

// Sums in float perturb AA' itself. Rounding to int16 perturbs A by Q, where
// |Q|_F / |A|_F is about sqrt(entries per lane / 12) / kInt16Norm, and M moves
// by twice |Q| / sqrt(lambda) relative to itself.
template <typename T>
double CpuBackend<T>::RoughError(int dimension, double stiffness) const {
  const double sums = std::numeric_limits<float>::epsilon() * stiffness;
  if (!UsesInt16(dimension)) return 8 * sums;
  const double entries = kChunk / ActiveKernels().float_lanes;
  return sums + 2 * std::sqrt(entries / 12 * stiffness) / kInt16Norm;
}

template <typename T>
void CpuBackend<T>::Correct(int dimension, const double* factor,
                            double* residual, double* z,
                            Statistics* statistics) const {
  statistics->step_energy = ActiveKernels().cholesky_solve(
      dimension, GramStride(dimension), factor, residual);
  for (int row = 0; row < dimension; ++row) z[row] += residual[row];
  Dot(dimension, residual, residual, &statistics->step_squared);
  Dot(dimension, z, z, &statistics->z_squared);
}

template <typename T>
void CpuBackend<T>::RankTwo(int rows, Index columns, double scale,
                            const double* w, const T* x, const double* z,
                            const T* y, T* out) const {
  // Threads take whole rows, so that each touches its own pages, and write them
  // in blocks for which x and y stay in cache.
  constexpr Index kBlock = 16384;
  const auto rank_two = KernelsFor<T>().rank_two;
  const bool distant = Bytes<T>(rows, columns) > kCachedPairBytes;
  if (distant) PreferLargePages(out, Bytes<T>(rows, columns));
  RunParts(threads_, [&](int thread) {
    const int first = static_cast<int>(Index{rows} * thread / threads_);
    const int end = static_cast<int>(Index{rows} * (thread + 1) / threads_);
    for (Index column = 0; column < columns; column += kBlock) {
      rank_two(end - first,
               static_cast<int>(std::min(kBlock, columns - column)), columns,
               scale, w + first, x + column, z + first, y + column,
               out + first * columns + column, distant);
    }
  });
}

DENSEGCRF_INSTANTIATE_BACKEND(CpuBackend);

}  // namespace densegcrf
