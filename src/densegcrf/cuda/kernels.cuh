// The CUDA back end's own kernels. Each runs in blocks of kBlockThreads.
#ifndef DENSEGCRF_CUDA_KERNELS_CUH_
#define DENSEGCRF_CUDA_KERNELS_CUH_

#include <cmath>
#include <cstdint>

#include "densegcrf/backend.hpp"
#include "densegcrf/cuda/support.cuh"

namespace densegcrf {
namespace {

constexpr int kCholeskyBlock = 32;

// out[block] = the block's share of the sum of term(i).
template <typename Term>
__global__ void SumKernel(Index count, Term term, double* out) {
  double sum = 0;
  ForOwnItems(count, [&](Index i) { sum += term(i); });
  sum = BlockSum(sum);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

template <typename U>
struct Product {
  const U* x;
  const U* y;
  __device__ double operator()(Index i) const {
    return static_cast<double>(x[i]) * y[i];
  }
};

struct Strided {
  const double* values;
  Index stride;
  __device__ double operator()(Index i) const { return values[i * stride]; }
};

// A fixed pseudo-random weight for the fingerprint, of magnitude in [1, 2).
__device__ float ProbeWeight(Index index) {
  std::uint32_t bits = static_cast<std::uint32_t>(index) * 2654435761u + 1;
  bits = (bits ^ bits >> 15) * 2246822519u;
  return (bits & 256 ? 1 : -1) * (1 + (bits >> 9) / 8388608.0f);
}

// Block (row, part) sums its share of the row's products with v and with the
// probe. `partials` is gridDim.y x 2 x rows.
template <bool kFingerprint, typename T, typename V>
__global__ void RowProductsKernel(Matrix<T> a, const V* v, double* partials) {
  const T* row = a.data + blockIdx.x * a.columns;
  double product = 0, probed = 0;
  for (Index j = Index{blockIdx.y} * kBlockThreads + threadIdx.x; j < a.columns;
       j += Index{gridDim.y} * kBlockThreads) {
    const double entry = row[j];
    product += entry * v[j];
    if (kFingerprint) probed += entry * ProbeWeight(j);
  }
  product = BlockSum(product);
  if (kFingerprint) probed = BlockSum(probed);
  if (threadIdx.x == 0) {
    double* out = partials + Index{blockIdx.y} * 2 * a.rows + blockIdx.x;
    out[0] = product;
    out[a.rows] = probed;
  }
}

// One block adds up those parts. The fingerprint may be null.
__global__ void GatherRowsKernel(int rows, int parts, const double* partials,
                                 double* av, Fingerprint* fingerprint) {
  double sum = 0, magnitude = 0;
  for (int row = threadIdx.x; row < rows; row += kBlockThreads) {
    double product = 0;
    for (int part = 0; part < parts; ++part) {
      const double* in = partials + Index{part} * 2 * rows + row;
      product += in[0];
      sum += in[rows] * ProbeWeight(row);
      magnitude += fabs(in[rows]);
    }
    av[row] = product;
  }
  if (!fingerprint) return;
  sum = BlockSum(sum);
  magnitude = BlockSum(magnitude);
  if (threadIdx.x == 0) {
    fingerprint->sum = sum;
    fingerprint->magnitude = magnitude;
  }
}

// x = b_scale b - z_scale A'z, in double and in V.
template <typename T, typename V>
struct ExpandColumn {
  Matrix<T> a;
  double b_scale;
  const T* b;
  double z_scale;
  const double* z;
  double* wide;
  V* x;
  __device__ void operator()(Index j) const {
    double sum = 0;
    for (int row = 0; row < a.rows; ++row) {
      sum += z[row] * a.data[row * a.columns + j];
    }
    wide[j] = b_scale * b[j] - z_scale * sum;
    x[j] = static_cast<V>(wide[j]);
  }
};

// Copies `width` columns of A into a contiguous matrix of doubles.
template <typename T>
struct WidenPanel {
  const T* a;
  Index stride;
  Index width;
  double* panel;
  __device__ void operator()(Index i) const {
    panel[i] = a[i / width * stride + i % width];
  }
};

// gram = (first ? 0 : gram) + the sum of `parts` matrices of `size` entries.
template <typename U>
struct AddParts {
  const U* partials;
  int parts;
  Index size;
  bool first;
  double* gram;
  __device__ void operator()(Index i) const {
    double sum = first ? 0 : gram[i];
    for (int part = 0; part < parts; ++part) sum += partials[part * size + i];
    gram[i] = sum;
  }
};

struct AddToDiagonal {
  double value;
  Index stride;
  double* m;
  __device__ void operator()(Index i) const { m[i * (stride + 1)] += value; }
};

// One block factorises the upper triangle of a small column-major matrix in
// place. If a pivot isn't positive, it sets *trace to NaN.
__global__ void SmallCholeskyKernel(int size, double* m, int stride,
                                    double* trace) {
  __shared__ double tile[kCholeskyBlock][kCholeskyBlock + 1];
  const int i = threadIdx.x % kCholeskyBlock;
  const int first = threadIdx.x / kCholeskyBlock;
  constexpr int kStep = kBlockThreads / kCholeskyBlock;
  for (int j = first; j < size; j += kStep) {
    if (i <= j) tile[i][j] = m[Index{j} * stride + i];
  }
  __syncthreads();
  // Step k reads only row k, and writes only the rows below it.
  for (int k = 0; k < size; ++k) {
    for (int j = first; j < size; j += kStep) {
      if (k < i && i <= j) tile[i][j] -= tile[k][i] * tile[k][j] / tile[k][k];
    }
    __syncthreads();
  }
  for (int j = first; j < size; j += kStep) {
    if (i <= j) m[Index{j} * stride + i] = tile[i][j] / sqrt(tile[i][i]);
  }
  if (threadIdx.x == 0) {
    for (int k = 0; k < size; ++k) {
      if (!(tile[k][k] > 0)) *trace = nan("");
    }
  }
}

// Block (row, part) writes its share of the row.
template <typename T>
__global__ void RankTwoKernel(Index columns, double scale, const double* w,
                              const T* x, const double* z, const T* y, T* out) {
  const T x_weight = static_cast<T>(scale * w[blockIdx.x]);
  const T y_weight = static_cast<T>(scale * z[blockIdx.x]);
  T* row = out + blockIdx.x * columns;
  for (Index j = Index{blockIdx.y} * kBlockThreads + threadIdx.x; j < columns;
       j += Index{gridDim.y} * kBlockThreads) {
    row[j] = x_weight * x[j] + y_weight * y[j];
  }
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_CUDA_KERNELS_CUH_
