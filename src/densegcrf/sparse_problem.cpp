#include <algorithm>
#include <climits>

#include "densegcrf/sparse/problem.hpp"
#include "messages.hpp"

namespace densegcrf {

void Validate(const SparseShape& shape, Index channels) {
  Require(shape.neighbors == 4 || shape.neighbors == 8 || shape.neighbors == 12,
          "neighbors must be 4, 8 or 12, but is ", shape.neighbors, ".");
  Require(shape.batch >= 0 && shape.labels > 0 && shape.height > 0 &&
              shape.width > 0,
          "L, H and W must each be at least 1, but they are ", shape.labels,
          ", ", shape.height, " and ", shape.width, ".");
  Require(shape.potts || !shape.confident,
          "a confidence needs one weight for each edge. Set potts to true.");
  Require(!shape.confident || shape.pixels() <= 1 << 26, "an image has ",
          shape.pixels(), " pixels, and with a confidence the limit is ",
          1 << 26, ". Use a smaller grid.");
  Require(!shape.potts || shape.confident || shape.labels > 1,
          "Potts weights act between different labels, so with L = 1 they "
          "would couple nothing. Use the general variant: leave out potts.");
  const double labels = shape.labels;
  const double planes = std::max(
      labels, shape.neighbors / 2 * (shape.potts ? 1 : labels * labels));
  Require(planes * shape.pixels() <= INT_MAX, "an image has ",
          planes * shape.pixels(), " scores or weights, beyond the limit of ",
          INT_MAX, ". Use a smaller grid, or fewer labels or neighbors.");
  Require(channels == shape.channels(), "the weights must have ",
          shape.channels(), " channels (neighbors/2",
          shape.potts ? "" : " * L * L", ", with ", shape.neighbors,
          " neighbors and L = ", shape.labels, "), but they have ", channels,
          ". Change their number, or the options neighbors and potts.");
}

void RequireUsableConfidence(bool good, int image) {
  Require(good, "the confidences of image ", image,
          " hold NaN, infinity, zero or a negative number. Each must be "
          "positive: add a floor, such as 0.001.");
}

void RequireSmoothingWeights(bool good, int image) {
  Require(good, "the weights of image ", image,
          " hold a negative number. With a confidence they can only smooth: "
          "pass them through exp or softplus.");
}

}  // namespace densegcrf
