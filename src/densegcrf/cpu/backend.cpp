// Shares the back end's operations among threads, and adds up their parts.
#include "densegcrf/cpu/backend.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "kernels.hpp"
#include "sharing.hpp"
#include "threads.hpp"

namespace densegcrf {
namespace {

// A thread is worth waking for this many entries of A.
constexpr Index kEntriesPerThread = 16384;
// From this D on, the faster products pay for rounding to int16.
constexpr int kMinInt16Dimension = 32;
constexpr Index kDoublesPerLine = 8;

// Chunks are of one width, and even in number, so that they share out well. The
// width depends on N alone, so a fingerprint doesn't depend on the threads.
Index ChunkWidth(Index columns) {
  const Index chunks = 2 * DivideUp(columns, 2 * kChunk);
  return std::max<Index>(256, DivideUp(DivideUp(columns, chunks), 32) * 32);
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
  double* start = team_.ScratchOf(thread);
  double* sum = start + Scratch::kStatisticsSize;
  return {reinterpret_cast<Statistics*>(start), sum,
          sum + GramStride(dimension)};
}

template <typename T>
void CpuBackend<T>::RunImages(
    const Shape& shape, bool direct,
    const std::function<void(CpuBackend&, int)>& solve) {
  const Index entries = shape.batch * shape.size * shape.dimension;
  ShareImages(*this, &CpuBackend::team_, shape.batch, UsefulThreads(shape),
              direct && entries >= 2 * kEntriesPerThread,
              Bytes<T>(shape.dimension, shape.size) <= kCachedPairBytes,
              Scratch::Size(shape.dimension, direct), solve);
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
  RunParts(team_.threads, [&](int thread) {
    const Scratch scratch = ScratchOf(thread, a.rows);
    *scratch.statistics = {};
    std::fill_n(scratch.sum, GramStride(a.rows) + gram_size, 0.0);
    for (Index number = chunks * thread / team_.threads;
         number < chunks * (thread + 1) / team_.threads; ++number) {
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
  for (int thread = 0; thread < team_.threads; ++thread) {
    const Scratch part = ScratchOf(thread, a.rows);
    for (int row = 0; row < a.rows; ++row) sum[row] += part.sum[row];
    AddTo(&total, *part.statistics);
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
  statistics->trace =
      FactorizeSum(a.rows, lambda, ScratchOf(0, a.rows).gram, factor);
}

template <typename T>
Index CpuBackend<T>::GramScratch(int rows) {
  return Scratch::Size(rows, true) + GramStride(rows);
}

template <typename T>
std::pair<const double*, const double*> CpuBackend<T>::SumGram(
    Matrix<T> a, GramPrecision precision) const {
  CpuBackend few = *this;
  few.team_.threads =
      std::min(team_.threads, UsefulThreads({1, a.rows, a.columns}));
  const int stride = GramStride(a.rows);
  const Index gram_size = GramSize(a.rows);
  const auto add_gram = GramKernelFor<T>(precision, a.rows);
  T ones[kChunk];
  std::fill_n(ones, kChunk, T{1});
  double* sums = team_.scratch + Scratch::Size(a.rows, true);
  few.Sweep(a, gram_size, sums,
            [&](const Chunk<T>& chunk, Index, Scratch part) {
              add_gram(chunk, ones, part.sum, part.statistics,
                       part.gram + gram_size, part.gram, stride);
            });
  if (precision == GramPrecision::kPrecise && std::is_same_v<T, float>) {
    // Those sums were in float. This sweep leaves the Gram matrices alone.
    const auto project = PassKernelsFor<T, double>().project;
    double wide_ones[kChunk];
    std::fill_n(wide_ones, kChunk, 1.0);
    few.Sweep(a, 0, sums, [&](const Chunk<T>& chunk, Index, Scratch part) {
      project(chunk, wide_ones, part.sum, part.statistics);
    });
  }
  double* gram = ScratchOf(0, a.rows).gram;
  for (int thread = 1; thread < few.team_.threads; ++thread) {
    const double* part = ScratchOf(thread, a.rows).gram;
    for (Index i = 0; i < a.rows; ++i) {
      for (Index j = i * (stride + 1); j < (i + 1) * stride; ++j)
        gram[j] += part[j];
    }
  }
  return {gram, sums};
}

template <typename T>
double CpuBackend<T>::FactorizeSum(int dimension, double lambda,
                                   const double* first, double* factor) const {
  const int stride = GramStride(dimension);
  double trace = 0;
  for (int i = 0; i < stride; ++i) {
    double* row = factor + Index{i} * stride;
    std::fill(row + i / kGramAlignment * kGramAlignment, row + stride, 0.0);
    for (int thread = 0; thread < team_.threads; ++thread) {
      const double* part =
          first + thread * team_.scratch_per_thread + Index{i} * stride;
      for (int j = i; j < stride; ++j) row[j] += part[j];
    }
    trace += row[i];
    row[i] += lambda;
  }
  return ActiveKernels().cholesky(stride, factor)
             ? trace
             : std::numeric_limits<double>::quiet_NaN();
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
  RunParts(team_.threads, [&](int thread) {
    const int first = static_cast<int>(Index{rows} * thread / team_.threads);
    const int end =
        static_cast<int>(Index{rows} * (thread + 1) / team_.threads);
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
