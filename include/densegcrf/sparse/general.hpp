// The general sparse G-CRF: an L x L block of weights for each edge, and one
// system for each image. The back end reads the weights where they lie.
//
// sparse/solver.hpp says what a variant's members are for.
#ifndef DENSEGCRF_SPARSE_GENERAL_HPP_
#define DENSEGCRF_SPARSE_GENERAL_HPP_

#include <type_traits>

#include "densegcrf/sparse/problem.hpp"
#include "densegcrf/sparse/system.hpp"

namespace densegcrf {

// Entries of x + scale * pulls.
template <typename V>
struct GeneralProduct {
  const V* x;
  V scale;
  const V* pulls;
  DENSEGCRF_ELEMENTWISE V operator()(Index i) const {
    return x[i] + scale * pulls[i];
  }
};

template <typename Backend>
class SparseGeneral {
 public:
  using T = typename Backend::Scalar;
  using Solver = SparseSystemSolver<Backend>;

  void Reshape(const SparseShape& shape, const Options& options) {
    shape_ = shape;
    options_ = options;
    inverse_.Reserve(shape.batch * shape.size());
  }

  int systems() const { return 1; }
  Index solution_size() const { return shape_.size(); }
  void Reserve(Solver& solver) const { solver.Reserve(shape_.size(), 0); }

  bool TakeWeights(Backend& backend, Solver& solver, int image,
                   const T* weights) {
    T* inverse = inverse_.data() + image * shape_.size();
    backend.Degrees(BlocksAt(weights), inverse);
    return solver.Precondition(backend, shape_.size(), 1 / options_.lambda,
                               inverse, inverse);
  }

  void TakeRightHandSide(Backend&, int, const T*) {}

  Summary Solve(Backend& backend, Solver& solver, int image, int,
                const T* weights, const T* b, double* solution) const {
    const auto multiply = [&](const auto* x, auto* pulls) {
      using V = std::remove_pointer_t<decltype(pulls)>;
      backend.Pulls(BlocksAt(weights), x, pulls);
      return GeneralProduct<V>{x, static_cast<V>(1 / options_.lambda), pulls};
    };
    const T* inverse = inverse_.data() + image * shape_.size();
    return solver.Solve(backend, shape_.size(), multiply, inverse, b, options_,
                        solution);
  }

  void Write(Backend& backend, int, const double* solution, T* out) const {
    backend.ForEach(shape_.size(), ScaledCopy<double, T>{1, solution, out});
  }

  int gradient_parts() const { return 1; }
  void Differentiate(Backend& backend, int, int, const T* weights,
                     const double* x, const double* g, T* out) {
    backend.Slopes(BlocksAt(weights), x, g, out);
  }

 private:
  Blocks<T> BlocksAt(const T* weights) const {
    return {weights, shape_.labels, shape_.grid()};
  }

  SparseShape shape_;
  Options options_;
  typename Backend::template Buffer<T> inverse_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_SPARSE_GENERAL_HPP_
