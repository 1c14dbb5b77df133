// The general variant's operations. Each thread gathers one result, so nothing
// needs atomics, and neighbouring threads read neighbouring pixels.
#include <cmath>

#include "densegcrf/cuda/sparse_backend.cuh"
#include "densegcrf/sparse/edge.hpp"

namespace densegcrf {
namespace {

// out = each row's sum of Pull(); or of |w|, without kPulls.
template <bool kPulls, typename T, typename V>
struct SumRow {
  Blocks<T> blocks;
  const V* x;
  V* out;

  __device__ void operator()(Index i) const {
    const Grid grid = blocks.grid;
    const Index labels = blocks.labels, pixels = grid.pixels();
    const Index label = i / pixels, pixel = i % pixels;
    V sum = 0;
    for (int k = 0; k < grid.directions; ++k) {
      const T* block = blocks.weights + k * labels * labels * pixels;
      const Index next = pixel + grid.Offset(k), last = pixel - grid.Offset(k);
      if (grid.HasEdge(k, pixel)) {
        sum += Line(block + label * labels * pixels + pixel, pixels, i, next);
      }
      if (grid.HasEdge(k, last)) {
        sum += Line(block + label * pixels + last, labels * pixels, i, last);
      }
    }
    out[i] = sum;
  }

  // Along a row or a column of a block, which joins i to a neighbour's labels.
  __device__ V Line(const T* w, Index step, Index i, Index neighbour) const {
    V sum = 0;
    for (int m = 0; m < blocks.labels; ++m) {
      const V weight = w[m * step];
      sum += kPulls
                 ? Pull(weight, x[i], x[m * blocks.grid.pixels() + neighbour])
                 : std::fabs(weight);
    }
    return sum;
  }
};

template <typename T>
struct WriteSlope {
  Blocks<T> blocks;
  const double* x;
  const double* g;
  T* out;

  __device__ void operator()(Index i) const {
    const Index labels = blocks.labels, pixels = blocks.grid.pixels();
    const Index channel = i / pixels, pixel = i % pixels;
    const int k = static_cast<int>(channel / (labels * labels));
    const Index a = channel / labels % labels * pixels + pixel;
    const Index b = channel % labels * pixels + pixel + blocks.grid.Offset(k);
    out[i] = blocks.grid.HasEdge(k, pixel)
                 ? static_cast<T>(-Slope<double>(blocks.weights[i], x[a], x[b],
                                                 g[a], g[b]))
                 : 0;
  }
};

template <typename T>
Index Rows(Blocks<T> blocks) {
  return blocks.labels * blocks.grid.pixels();
}

}  // namespace

template <typename T>
void CudaSparseBackend<T>::Degrees(Blocks<T> blocks, T* out) const {
  ForEach(Rows(blocks), SumRow<false, T, T>{blocks, nullptr, out});
}

template <typename T>
template <typename V>
void CudaSparseBackend<T>::Pulls(Blocks<T> blocks, const V* x, V* out) const {
  ForEach(Rows(blocks), SumRow<true, T, V>{blocks, x, out});
}

template <typename T>
void CudaSparseBackend<T>::Slopes(Blocks<T> blocks, const double* x,
                                  const double* g, T* out) const {
  ForEach(Rows(blocks) * blocks.labels * blocks.grid.directions,
          WriteSlope<T>{blocks, x, g, out});
}

DENSEGCRF_INSTANTIATE_SPARSE_BACKEND(CudaSparseBackend);

}  // namespace densegcrf
