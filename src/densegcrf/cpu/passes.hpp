// The kernels that stream through A, or write its gradient.
#ifndef DENSEGCRF_CPU_PASSES_HPP_
#define DENSEGCRF_CPU_PASSES_HPP_

#include "kernels.hpp"
#include "simd.hpp"

namespace densegcrf {
namespace {

constexpr int kDoubles = kLanes<double>;

// Fixed pseudo-random weights for the fingerprint, with magnitudes in [1, 2).
struct Probe {
  alignas(64) double weights[kChunk] = {};

  constexpr Probe() {
    std::uint64_t state = 1;
    for (double& weight : weights) {
      state = state * 6364136223846793005u + 1442695040888963407u;
      weight = (1 + (state >> 11) * 0x1p-53) * ((state >> 37) % 2 ? 1 : -1);
    }
  }
};
constexpr Probe kProbe;

template <typename T>
double Dot(Index count, const T* x, const T* y) {
  Vector<double> sums[4] = {};
  Index i = 0;
  for (; i + 4 * kDoubles <= count; i += 4 * kDoubles) {
    DENSEGCRF_UNROLL
    for (int k = 0; k < 4; ++k) {
      sums[k] += LoadAsDouble(x + i + k * kDoubles) *
                 LoadAsDouble(y + i + k * kDoubles);
    }
  }
  double sum = Reduce<double>(sums[0] + sums[1] + (sums[2] + sums[3]), kAdd);
  for (; i < count; ++i) sum += double{x[i]} * y[i];
  return sum;
}

// Calls take(row, k, product) with each row's product with each of the vectors.
template <int kVectors, typename T, typename Take>
DENSEGCRF_INLINE void MultiplyRows(const Chunk<T>& a,
                                   const double* const (&vectors)[kVectors],
                                   const Take& take) {
  ForEachBlock<8 / kVectors>(a.rows, [&](auto count, int first) {
    constexpr int kRows = decltype(count)::value;
    const T* rows = a.data + first * a.stride;
    Vector<double> sums[kRows][kVectors] = {};
    int column = 0;
    for (; column + kDoubles <= a.columns; column += kDoubles) {
      DENSEGCRF_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vector<double> entries =
            LoadAsDouble(rows + r * a.stride + column);
        DENSEGCRF_UNROLL
        for (int k = 0; k < kVectors; ++k) {
          sums[r][k] += entries * Load(vectors[k] + column);
        }
      }
    }
    DENSEGCRF_UNROLL
    for (int r = 0; r < kRows; ++r) {
      DENSEGCRF_UNROLL
      for (int k = 0; k < kVectors; ++k) {
        double sum = Reduce<double>(sums[r][k], kAdd);
        for (int j = column; j < a.columns; ++j) {
          sum += rows[r * a.stride + j] * vectors[k][j];
        }
        take(first + r, k, sum);
      }
    }
  });
}

// v -= A'z.
template <typename T>
DENSEGCRF_INLINE void SubtractRows(const Chunk<T>& a, const double* z,
                                   double* __restrict v) {
  ForEachBlock<8>(a.rows, [&](auto count, int first) {
    constexpr int kRows = decltype(count)::value;
    const T* rows = a.data + first * a.stride;
    double weights[kRows];
    DENSEGCRF_UNROLL
    for (int r = 0; r < kRows; ++r) weights[r] = z[first + r];
    const Index stride = a.stride;
    const int columns = a.columns;
    int column = 0;
    for (; column + kDoubles <= columns; column += kDoubles) {
      Vector<double> sum = Load(v + column);
      DENSEGCRF_UNROLL
      for (int r = 0; r < kRows; ++r) {
        sum -= weights[r] * LoadAsDouble(rows + r * stride + column);
      }
      Store(sum, v + column);
    }
    for (; column < columns; ++column) {
      for (int r = 0; r < kRows; ++r) {
        v[column] -= weights[r] * rows[r * stride + column];
      }
    }
  });
}

template <typename T, typename V>
void Project(const Chunk<T>& a, const V* v, double* av,
             Statistics* statistics) {
  alignas(64) double wide[kChunk];
  for (int j = 0; j < a.columns; ++j) wide[j] = v[j];
  statistics->input_squared += Dot(a.columns, wide, wide);
  double sum = 0, magnitude = 0;
  MultiplyRows(a, {wide, kProbe.weights}, [&](int row, int k, double product) {
    if (k == 0) {
      av[row] += product;
    } else {
      sum += product * kProbe.weights[row % kChunk];
      magnitude += __builtin_fabs(product);
    }
  });
  statistics->fingerprint.sum += sum * kProbe.weights[a.number % (kChunk - 3)];
  statistics->fingerprint.magnitude += magnitude;
}

template <typename T, typename V>
void Expand(const Chunk<T>& a, double lambda, const T* b, const double* z, V* x,
            double* ax, Statistics* statistics) {
  alignas(64) double wide[kChunk];
  const int columns = a.columns;
  const double scale = 1 / lambda;
  for (int j = 0; j < columns; ++j) wide[j] = b[j];
  SubtractRows(a, z, wide);
  for (int j = 0; j < columns; ++j) x[j] = static_cast<V>(wide[j] *= scale);
  statistics->x_squared += Dot(columns, wide, wide);
  MultiplyRows(a, {wide},
               [&](int row, int, double product) { ax[row] += product; });
}

template <typename T>
void RankTwo(int rows, int columns, Index stride, double scale, const double* w,
             const T* __restrict x, const double* z, const T* __restrict y,
             T* __restrict out) {
  for (int row = 0; row < rows; ++row, out += stride) {
    const T x_weight = static_cast<T>(scale * w[row]);
    const T y_weight = static_cast<T>(scale * z[row]);
    for (int j = 0; j < columns; ++j) {
      out[j] = x_weight * x[j] + y_weight * y[j];
    }
  }
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_PASSES_HPP_
