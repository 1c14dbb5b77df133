// What a dense solver keeps of one pass over a batch.
#ifndef DENSEGCRF_DENSE_SOLUTIONS_HPP_
#define DENSEGCRF_DENSE_SOLUTIONS_HPP_

#include <limits>
#include <vector>

#include "densegcrf/backend.hpp"

namespace densegcrf {

// Whether T can't hold an array of this norm, before or after it is divided by
// the coupling. If so, the summary says that.
template <typename T>
bool Overflows(double norm, double coupling, Summary* summary) {
  const double largest = std::numeric_limits<T>::max();
  if (norm <= largest && norm / coupling <= largest) return false;
  summary->status = Status::kOverflow;
  return true;
}

// The solver keeps its own x, since a caller may overwrite the one it gets.
template <typename Backend>
struct DenseSolutions {
  using T = typename Backend::Scalar;

  typename Backend::template Buffer<T> x;
  typename Backend::template Buffer<double> z;
  std::vector<Summary> summaries;

  void Reshape(const Shape& shape) {
    x.Reserve(shape.batch * shape.size);
    z.Reserve(Index{shape.batch} * shape.dimension);
    summaries.resize(shape.batch);
  }

  // Copies an image's x into the batch `out`, if there is one. False if the
  // image has failed.
  bool Deliver(Backend& backend, int image, Index size, double coupling,
               T* out) {
    Summary& summary = summaries[image];
    if (summary.status != Status::kConverged ||
        Overflows<T>(summary.x_norm, coupling, &summary)) {
      return false;
    }
    if (out) {
      backend.ForEach(size,
                      ScaledCopy<T, T>{1 / coupling, x.data() + image * size,
                                       out + image * size});
    }
    return true;
  }
};

}  // namespace densegcrf

#endif  // DENSEGCRF_DENSE_SOLUTIONS_HPP_
