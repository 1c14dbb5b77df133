// The kernels that stream through A, or write its gradient.
#ifndef DENSEGCRF_CPU_PASSES_HPP_
#define DENSEGCRF_CPU_PASSES_HPP_

#include "kernels.hpp"
#include "simd.hpp"

namespace densegcrf {
namespace {

constexpr int kDoubles = kLanes<double>;

// Fixed pseudo-random weights for the fingerprint, with magnitudes in [1, 2).
template <typename T>
struct Probe {
  alignas(64) T weights[kChunk] = {};

  constexpr Probe() {
    std::uint64_t state = 1;
    for (T& weight : weights) {
      state = state * 6364136223846793005u + 1442695040888963407u;
      weight = static_cast<T>((1 + (state >> 11) * 0x1p-53) *
                              ((state >> 37) % 2 ? 1 : -1));
    }
  }
};
template <typename T>
constexpr Probe<T> kProbe;

template <typename T>
double Dot(Index count, const T* x, const T* y) {
  Vector<double> sums[4] = {};
  Index i = 0;
  for (; i + 4 * kDoubles <= count; i += 4 * kDoubles) {
    DENSEGCRF_UNROLL
    for (int k = 0; k < 4; ++k) {
      sums[k] += LoadAs<double>(x + i + k * kDoubles) *
                 LoadAs<double>(y + i + k * kDoubles);
    }
  }
  double sum = Reduce<double>(sums[0] + sums[1] + (sums[2] + sums[3]), kAdd);
  for (; i < count; ++i) sum += double{x[i]} * y[i];
  return sum;
}

// Calls take(row, k, product) with each row's product with each of the vectors,
// summed in their type V. It may prefetch each next block of rows.
template <typename V, int kVectors, typename T, typename Take>
DENSEGCRF_INLINE void MultiplyRows(const Chunk<T>& a,
                                   const V* const (&vectors)[kVectors],
                                   bool prefetch, const Take& take) {
  constexpr int kLine = kLineBytes / sizeof(T);
  ForEachBlock<8 / kVectors>(a.rows, [&](auto count, int first) {
    constexpr int kRows = decltype(count)::value;
    const T* rows = a.data + first * a.stride;
    Vector<V> sums[kRows][kVectors] = {};
    int column = 0;
    const auto step = [&] {
      DENSEGCRF_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vector<V> entries = LoadAs<V>(rows + r * a.stride + column);
        DENSEGCRF_UNROLL
        for (int k = 0; k < kVectors; ++k) {
          sums[r][k] += entries * Load(vectors[k] + column);
        }
      }
      column += kLanes<V>;
    };
    while (column + kLine <= a.columns) {
      DENSEGCRF_UNROLL
      for (int r = 0; r < kRows; ++r)
        if (prefetch) Prefetch(rows + r * a.stride + column, kRows * a.stride);
      DENSEGCRF_UNROLL
      for (int i = 0; i < kLine / kLanes<V>; ++i) step();
    }
    V totals[kRows][kVectors];
    DENSEGCRF_UNROLL
    for (int r = 0; r < kRows; ++r) {
      DENSEGCRF_UNROLL
      for (int k = 0; k < kVectors; ++k)
        totals[r][k] = Reduce<V>(sums[r][k], kAdd);
    }
    for (int r = 0; r < kRows; ++r) {
      for (int k = 0; k < kVectors; ++k) {
        V sum = totals[r][k];
        for (int j = column; j < a.columns; ++j) {
          sum += rows[r * a.stride + j] * vectors[k][j];
        }
        take(first + r, k, sum);
      }
    }
  });
}

// v -= A' (scale z), in v's type.
template <typename T, typename V>
DENSEGCRF_INLINE void SubtractRows(const Chunk<T>& a, double scale,
                                   const double* z, V* __restrict v) {
  constexpr int kLine = kLineBytes / sizeof(T), kVectors = kLine / kLanes<V>;
  const Index stride = a.stride;
  const int columns = a.columns;
  const bool prefetch = a.distant;
  ForEachBlock<8>(a.rows, [&](auto count, int first) {
    constexpr int kRows = decltype(count)::value;
    const T* rows = a.data + first * stride;
    V weights[kRows];
    DENSEGCRF_UNROLL
    for (int r = 0; r < kRows; ++r)
      weights[r] = static_cast<V>(scale * z[first + r]);
    int column = 0;
    for (; column + kLine <= columns; column += kLine) {
      Vector<V> sums[kVectors];
      DENSEGCRF_UNROLL
      for (int i = 0; i < kVectors; ++i)
        sums[i] = Load(v + column + i * kLanes<V>);
      DENSEGCRF_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const T* line = rows + r * stride + column;
        if (prefetch) Prefetch(line, kRows * stride);
        DENSEGCRF_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          sums[i] -= weights[r] * LoadAs<V>(line + i * kLanes<V>);
        }
      }
      DENSEGCRF_UNROLL
      for (int i = 0; i < kVectors; ++i)
        Store(sums[i], v + column + i * kLanes<V>);
    }
    for (; column < columns; ++column) {
      for (int r = 0; r < kRows; ++r) {
        v[column] -= weights[r] * rows[r * stride + column];
      }
    }
  });
}

// If there is a `visit`, it is called after each row, while that is still in
// the first-level cache. A fingerprint must round in the same way for every
// caller, so there is only one compiled copy of this.
template <typename T, typename V>
DENSEGCRF_ONE_COPY void ProjectAndVisit(
    const Chunk<T>& a, const V* v, double* av, Statistics* statistics,
    void (*visit)(const void* context, int row), const void* context) {
  const double squared = Dot(a.columns, v, v);
  statistics->input_squared += squared;
  // In float, a v of norm 1 keeps the products from overflowing or vanishing.
  const double norm = sizeof(V) == sizeof(float) && squared > 1e-76
                          ? __builtin_sqrt(squared)
                          : 1;
  const V scale = static_cast<V>(1 / norm);
  alignas(64) V unit[kChunk];
  for (int j = 0; j < a.columns; ++j) unit[j] = v[j] * scale;
  double sum = 0, magnitude = 0;
  const V* probe = kProbe<V>.weights;
  MultiplyRows<V>(a, {unit, probe}, a.distant,
                  [&](int row, int k, double product) {
                    if (k == 0) {
                      av[row] += product * norm;
                    } else {
                      sum += product * probe[row % kChunk];
                      magnitude += __builtin_fabs(product);
                      if (visit) visit(context, row);
                    }
                  });
  statistics->fingerprint.sum += sum * probe[a.number % (kChunk - 3)];
  statistics->fingerprint.magnitude += magnitude;
}

template <typename T, typename V>
void Project(const Chunk<T>& a, const V* v, double* av,
             Statistics* statistics) {
  ProjectAndVisit(a, v, av, statistics, nullptr, nullptr);
}

template <typename T, typename V>
void Expand(const Chunk<T>& a, double lambda, const T* b, const double* z, V* x,
            double* ax, Statistics* statistics) {
  alignas(64) double wide[kChunk];
  const int columns = a.columns;
  const double scale = 1 / lambda;
  for (int j = 0; j < columns; ++j) wide[j] = b[j];
  SubtractRows(a, 1, z, wide);
  for (int j = 0; j < columns; ++j) x[j] = static_cast<V>(wide[j] *= scale);
  statistics->x_squared += Dot(columns, wide, wide);
  MultiplyRows<double>(a, {wide}, false, [&](int row, int, double product) {
    ax[row] += product;
  });
}

template <typename T>
void Amend(const Chunk<T>& a, double lambda, const double* step, double norm,
           T* x) {
  alignas(64) T change[kChunk] = {};
  SubtractRows(a, 1 / norm, step, change);
  const double scale = norm / lambda;
  for (int j = 0; j < a.columns; ++j) x[j] += static_cast<T>(scale * change[j]);
}

// If out is `distant`, it bypasses the caches, and so isn't read before
// writing.
template <typename T>
void RankTwo(int rows, int columns, Index stride, double scale, const double* w,
             const T* __restrict x, const double* z, const T* __restrict y,
             T* __restrict out, bool distant) {
  constexpr int kLine = kLineBytes / sizeof(T);
  for (int row = 0; row < rows; ++row, out += stride) {
    const T x_weight = static_cast<T>(scale * w[row]);
    const T y_weight = static_cast<T>(scale * z[row]);
    const auto combine = [&](auto from_x, auto from_y) {
      return x_weight * from_x + y_weight * from_y;
    };
    int j = 0;
    for (;
         j < columns && reinterpret_cast<std::uintptr_t>(out + j) % kLineBytes;
         ++j) {
      out[j] = combine(x[j], y[j]);
    }
    for (; j + kLine <= columns; j += kLine) {
      DENSEGCRF_UNROLL
      for (int i = 0; i < kLine; i += kLanes<T>) {
        const Vector<T> entries = combine(Load(x + j + i), Load(y + j + i));
        distant ? Stream(entries, out + j + i) : Store(entries, out + j + i);
      }
    }
    for (; j < columns; ++j) out[j] = combine(x[j], y[j]);
  }
  if (distant) FinishStreaming();
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_PASSES_HPP_
