// The shape of a sparse G-CRF, and the geometry of its edges.
#ifndef DENSEGCRF_SPARSE_PROBLEM_HPP_
#define DENSEGCRF_SPARSE_PROBLEM_HPP_

#include <algorithm>
#include <cstdlib>

#include "densegcrf/backend.hpp"
#include "densegcrf/problem.hpp"

namespace densegcrf {

// Each edge belongs to the pixel that it starts from, and runs in one of the
// directions right, down, down-right, down-left, two right and two down.
struct Grid {
  int height = 0, width = 0;
  int directions = 0;  // The first 2, 4 or 6 of those.

  DENSEGCRF_ELEMENTWISE static int Down(int k) {
    return k == 5 ? 2 : k % 4 != 0;
  }
  DENSEGCRF_ELEMENTWISE static int Across(int k) {
    return k == 3 ? -1 : k == 4 ? 2 : k % 2 == 0;
  }

  DENSEGCRF_ELEMENTWISE Index pixels() const { return Index{height} * width; }

  // How far an edge runs in row-major order; never backwards.
  DENSEGCRF_ELEMENTWISE Index Offset(int k) const {
    return Index{Down(k)} * width + Across(k);
  }

  // No offset is larger.
  Index reach() const { return Index{width} * (directions > 4 ? 2 : 1) + 1; }

  // Whether the edge from this pixel ends inside the grid.
  DENSEGCRF_ELEMENTWISE bool HasEdge(int k, Index pixel) const {
    const Index column = pixel % width + Across(k);
    return pixel >= 0 && pixel / width + Down(k) < height && column >= 0 &&
           column < width;
  }
};

template <typename T>
struct ZeroColumn {
  T* top;
  Index width;
  DENSEGCRF_ELEMENTWISE void operator()(Index row) const {
    top[row * width] = 0;
  }
};

// Zeroes the pixels of a plane that have no edge in direction k.
template <typename Backend, typename T>
void ZeroOutside(Backend& backend, const Grid& grid, int k, T* plane) {
  const int rows = std::min(Grid::Down(k), grid.height);
  const Index count = Index{rows} * grid.width;
  if (rows) backend.ForEach(count, Zero<T>{plane + grid.pixels() - count});
  const int across = Grid::Across(k);
  for (int j = 0; j < std::min(std::abs(across), grid.width); ++j) {
    T* top = plane + (across < 0 ? j : grid.width - 1 - j);
    backend.ForEach(grid.height, ZeroColumn<T>{top, grid.width});
  }
}

struct SparseShape {
  int batch = 0, labels = 0, height = 0, width = 0;
  int neighbors = 4;
  bool potts = false;
  bool confident = false;  // Each pixel has a confidence.

  Grid grid() const { return {height, width, neighbors / 2}; }
  // These count within one image.
  Index pixels() const { return grid().pixels(); }
  Index size() const { return labels * pixels(); }
  Index channels() const {
    return neighbors / 2 * (potts ? 1 : Index{labels} * labels);
  }
  Index weights() const { return channels() * pixels(); }

  bool operator==(const SparseShape& other) const {
    return batch == other.batch && labels == other.labels &&
           height == other.height && width == other.width &&
           neighbors == other.neighbors && potts == other.potts &&
           confident == other.confident;
  }
};

// One image's weights in the general variant: channel (k L + l) L + m joins
// label l at a pixel to label m at its neighbour in direction k.
template <typename T>
struct Blocks {
  const T* weights;
  int labels;
  Grid grid;
};

// H = ground_scale diag(confidence) + scale Laplacian(edges), with no
// eigenvalue below 1. The edges are a plane for each direction, `stride` apart,
// with zeros wherever there is no edge, and in a margin before each plane.
template <typename T>
struct ScreenedLaplacian {
  Grid grid;
  const T* edges;
  Index stride;
  double scale;
  const T* confidence;
  double ground_scale;
  const T* inverse;  // Of H's diagonal.
};

// Throws std::invalid_argument, with the cause and the remedy, unless the shape
// can be solved with weights that have this many channels.
void Validate(const SparseShape& shape, Index channels);
// These throw it too, unless the image's values are `good`.
void RequireUsableConfidence(bool good, int image);
void RequireSmoothingWeights(bool good, int image);

}  // namespace densegcrf

#endif  // DENSEGCRF_SPARSE_PROBLEM_HPP_
