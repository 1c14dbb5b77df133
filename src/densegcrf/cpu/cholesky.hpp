// Cholesky factorisation of the small system. LAPACK's would wake the BLAS
// library's threads, which then spin and take cores from ours.
#ifndef DENSEGCRF_CPU_CHOLESKY_HPP_
#define DENSEGCRF_CPU_CHOLESKY_HPP_

#include "kernels.hpp"
#include "passes.hpp"
#include "simd.hpp"

namespace densegcrf {
namespace {

constexpr int kCholeskyRows = 4;

// Subtracts what the finished rows above `first` contribute to a tile of m.
template <int kVectors>
DENSEGCRF_INLINE void UpdateTile(int size, double* m, int first, int column) {
  Vector<double> sums[kCholeskyRows][kVectors] = {};
  const double* above = m;
  for (int k = 0; k < first; ++k, above += size) {
    DENSEGCRF_UNROLL
    for (int r = 0; r < kCholeskyRows; ++r) {
      DENSEGCRF_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] +=
            above[first + r] * Load(above + column + v * kLanes<double>);
      }
    }
  }
  DENSEGCRF_UNROLL
  for (int r = 0; r < kCholeskyRows; ++r) {
    DENSEGCRF_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      double* out = m + Index{first + r} * size + column + v * kLanes<double>;
      Store(Load(out) - sums[r][v], out);
    }
  }
}

bool Cholesky(int size, double* m) {
  for (int first = 0; first < size; first += kCholeskyRows) {
    ForEachBlock<2>(
        size / kLanes<double>,
        [&](auto count, int vector) {
          UpdateTile<decltype(count)::value>(size, m, first,
                                             vector * kLanes<double>);
        },
        first / kLanes<double>);
    for (int i = first; i < first + kCholeskyRows; ++i) {
      double* __restrict row = m + Index{i} * size;
      for (int k = first; k < i; ++k) {
        const double* above = m + Index{k} * size;
        const double weight = above[i];
        for (int j = i; j < size; ++j) row[j] -= weight * above[j];
      }
      if (!(row[i] > 0)) return false;
      const double reciprocal = row[i] = 1 / __builtin_sqrt(row[i]);
      for (int j = i + 1; j < size; ++j) row[j] *= reciprocal;
    }
  }
  return true;
}

double CholeskySolve(int rows, int stride, const double* __restrict u,
                     double* __restrict v) {
  for (int i = 0; i < rows; ++i) {
    const double* row = u + Index{i} * stride;
    const double entry = v[i] *= row[i];
    for (int j = i + 1; j < rows; ++j) v[j] -= entry * row[j];
  }
  const double energy = Dot(rows, v, v);
  for (int i = rows - 1; i >= 0; --i) {
    const double* row = u + Index{i} * stride;
    v[i] = (v[i] - Dot(rows - i - 1, row + i + 1, v + i + 1)) * row[i];
  }
  return energy;
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_CHOLESKY_HPP_
