// Takes planes to the vectors that cycle.hpp works on, and back.
#include "densegcrf/cpu/multigrid.hpp"

#include <algorithm>

#include "densegcrf/cpu/sparse_backend.hpp"
#include "kernels.hpp"

namespace densegcrf {

template <typename T>
int Multigrid<T>::MaxPlanes(const SparseShape& shape) {
  return std::min(ActiveKernels().float_lanes, shape.labels);
}

template <typename T>
void Multigrid<T>::Prepare(const ScreenedLaplacian<T>& matrix) {
  h_ = matrix;
  levels_.Build(matrix);
  odd_.Reserve(h_.grid.pixels());
  T* odd = odd_.data();
  for (int row = 0; row < h_.grid.height; ++row) {
    for (int column = 0; column < h_.grid.width; ++column) {
      *odd++ = (row + column) % 2;
    }
  }
}

template <typename T>
int Multigrid<T>::Solve(CpuSparseBackend<T>& backend, Scratch& scratch,
                        int planes, const T* r, T* x, double target,
                        int max_steps) const {
  if (h_.grid.directions > 2) {
    return SolveKept(scratch, planes, r, x, target, max_steps);
  }
  const Index pixels = h_.grid.pixels(), width = h_.grid.width;
  scratch.plane.Reserve(pixels + 2 * width);
  T* copy = scratch.plane.data() + width;
  std::fill_n(copy - width, width, 0);
  std::fill_n(copy + pixels, width, 0);
  const T *right = h_.edges, *down = right + h_.stride;
  const T *inverse = h_.inverse, *odd = odd_.data();
  const T scale = static_cast<T>(h_.scale);
  const auto pulls = [=](Index i) {
    return scale * right[i] * copy[i + 1] + scale * right[i - 1] * copy[i - 1] +
           scale * down[i] * copy[i + width] +
           scale * down[i - width] * copy[i - width];
  };
  for (Index first = 0; first < planes * pixels; first += pixels) {
    backend.ForEach(pixels,
                    [=](Index i) { copy[i] = inverse[i] * r[first + i]; });
    backend.ForEach(pixels,
                    [=](Index i) { x[first + i] = r[first + i] + pulls(i); });
  }
  const int steps = SolveKept(scratch, planes, x, x, target, max_steps);
  for (Index first = 0; first < planes * pixels; first += pixels) {
    std::copy_n(x + first, pixels, copy);
    backend.ForEach(pixels, [=](Index i) {
      x[first + i] = (1 - odd[i]) * copy[i] +
                     odd[i] * inverse[i] * (r[first + i] + pulls(i));
    });
  }
  return steps;
}

// Reads and writes only the first level's pixels. x may be r.
template <typename T>
int Multigrid<T>::SolveKept(Scratch& scratch, int planes, const T* r, T* x,
                            double target, int max_steps) const {
  const Hierarchy& hierarchy = levels_.hierarchy;
  const Index size = hierarchy.levels[0].size, pixels = h_.grid.pixels();
  const int lanes = planes <= 4 ? 4 : planes <= 8 ? 8 : 16;
  Index vectors = 2 * size;
  for (const LevelView* level = hierarchy.levels; level->size; ++level) {
    vectors += 2 * level->size;
  }
  scratch.vectors.Reserve(vectors * lanes);
  float* solution = scratch.vectors.data();
  float* residual = solution + 2 * size * lanes;
  const int* pixel = levels_.pixels.data();
  // A block of vectors stays in cache while each plane is copied.
  constexpr Index kBlock = 256;
  for (Index first = 0; first < size; first += kBlock) {
    const Index end = std::min(first + kBlock, size);
    std::fill(residual + first * lanes, residual + end * lanes, 0);
    for (int plane = 0; plane < planes; ++plane) {
      for (Index i = first; i < end; ++i) {
        residual[i * lanes + plane] =
            static_cast<float>(r[plane * pixels + pixel[i]]);
      }
    }
  }
  const int steps = ActiveKernels().multigrid(
      hierarchy, lanes, solution, static_cast<float>(target), max_steps);
  for (Index first = 0; first < size; first += kBlock) {
    const Index end = std::min(first + kBlock, size);
    for (int plane = 0; plane < planes; ++plane) {
      for (Index i = first; i < end; ++i) {
        x[plane * pixels + pixel[i]] = solution[i * lanes + plane];
      }
    }
  }
  return steps;
}

template class Multigrid<float>;
template class Multigrid<double>;

}  // namespace densegcrf
