// Solves one system H x = b / lambda, where H is I plus a sum of edges, by
// conjugate gradients with H's diagonal as the preconditioner.
#ifndef DENSEGCRF_SPARSE_SYSTEM_HPP_
#define DENSEGCRF_SPARSE_SYSTEM_HPP_

#include <algorithm>
#include <cmath>
#include <limits>

#include "densegcrf/backend.hpp"
#include "densegcrf/restarted_cg.hpp"

namespace densegcrf {

// inverse = 1 / (1 + scale * degree), which is also summed without inverting.
template <typename T>
struct InvertDiagonal {
  double scale;
  const T* degree;
  T* inverse;
  DENSEGCRF_ELEMENTWISE void operator()(Index i, double& sum, double&,
                                        double&) const {
    const double diagonal = 1 + scale * degree[i];
    sum += diagonal;
    inverse[i] = 1 / static_cast<T>(diagonal);
  }
};

// Stores b, and sums its magnitudes.
template <typename RightHandSide>
struct StoreRightHandSide {
  RightHandSide b;
  double* out;
  DENSEGCRF_ELEMENTWISE void operator()(Index i, double& sum, double&,
                                        double&) const {
    sum += std::fabs(out[i] = b[i]);
  }
};

// Scales b, and sums its squares.
struct Normalize {
  double scale;
  double* b;
  DENSEGCRF_ELEMENTWISE void operator()(Index i, double& squared, double&,
                                        double&) const {
    const double value = b[i] *= scale;
    squared += value * value;
  }
};

// Stores H p, and sums p'Hp.
template <typename T, typename Product>
struct StoreProduct {
  Product product;
  const T* p;
  T* hp;
  DENSEGCRF_ELEMENTWISE void operator()(Index i, T& curvature, T&, T&) const {
    const T value = product(i);
    curvature += p[i] * value;
    hp[i] = value;
  }
};

// Stores gap = scale b - H x, and sums the squares of gap, x and diag(H) x.
template <typename RightHandSide, typename Product, typename Array,
          typename Gap = double>
struct StoreGap {
  double scale;
  RightHandSide b;
  Product product;
  Array inverse;
  const double* x;
  Gap* gap;
  DENSEGCRF_ELEMENTWISE void operator()(Index i, double& gap_squared,
                                        double& x_squared,
                                        double& terms_squared) const {
    const double value = scale * b[i] - product(i);
    const double term = x[i] * (1 / inverse[i]);
    gap_squared += value * value;
    x_squared += x[i] * x[i];
    terms_squared += term * term;
    gap[i] = static_cast<Gap>(value);
  }
};

// Rounding x to double leaves a gap of about epsilon |diag(H) x|, so large
// weights raise the default tolerance, though never beyond 1e-5.
template <typename T>
double SparseTolerance(const Options& options, double stiffness_squared) {
  if (options.tolerance > 0) return options.tolerance;
  const double floor =
      2 * std::numeric_limits<double>::epsilon() * std::sqrt(stiffness_squared);
  return std::clamp(floor, ToleranceFor<T>(options), 1e-5);
}

template <typename Backend>
class Totals {
 public:
  void ReserveSums() { sums_.Reserve(1); }

  // The backend's Sum(), brought to the host.
  template <typename V, typename Function>
  Sums Total(Backend& backend, Index count, const Function& function) {
    backend.template Sum<V>(count, function, sums_.data());
    return backend.Read(sums_.data());
  }

 private:
  typename Backend::template Buffer<Sums> sums_;
};

// One thread's scratch memory, and the solve that uses it.
template <typename Backend>
class SparseSystemSolver : public Totals<Backend> {
 public:
  using T = typename Backend::Scalar;

  void Reserve(Index size, Index margin) {
    cg_.Reserve(size, margin);
    step_.Reserve(size);
    this->ReserveSums();
  }

  // Sets the reciprocals of H's diagonal, from each row's sum of |w|. `inverse`
  // may be `degree`. False if H is hopelessly stiff.
  bool Precondition(Backend& backend, Index size, double scale, const T* degree,
                    T* inverse) {
    const InvertDiagonal<T> invert{scale, degree, inverse};
    return this->template Total<double>(backend, size, invert).first <=
           kMaxStiffness * size;
  }

  // multiply(v, scratch), for v in T or in double, returns a function that
  // gives the entries of H v. inverse[i] and b[i] give entries too.
  template <typename Multiply, typename Array, typename RightHandSide>
  Summary Solve(Backend& backend, Index size, const Multiply& multiply,
                Array inverse, RightHandSide b, const Options& options,
                double* x) {
    double* gap = cg_.gap();
    const double magnitude =
        this->template Total<double>(backend, size,
                                     StoreRightHandSide<RightHandSide>{b, gap})
            .first;
    if (!std::isfinite(magnitude)) return {Status::kNonFiniteRightHandSide};
    // In this unit, no square overflows or vanishes.
    const double unit = std::max(magnitude, 1e-300);
    const double b_norm = std::sqrt(
        this->template Total<double>(backend, size, Normalize{1 / unit, gap})
            .first);

    const auto apply = [&](const T* p, T* hp, Sums* curvature) {
      auto product = multiply(p, hp);
      backend.template Sum<T>(
          size, StoreProduct<T, decltype(product)>{product, p, hp}, curvature);
    };
    const auto measure = [&](int) {
      auto product = multiply(cg_.x(), gap);
      const Sums sums = this->template Total<double>(
          backend, size,
          StoreGap<RightHandSide, decltype(product), Array>{
              1 / unit, b, product, inverse, cg_.x(), gap});
      return Measurement{std::sqrt(sums.first), std::sqrt(sums.second),
                         SparseTolerance<T>(options, sums.third / sums.second)};
    };
    Summary summary =
        cg_.Solve(backend, size, b_norm, apply, Jacobi<T, Array>{inverse},
                  measure, options, step_.data());
    if (summary.status != Status::kConverged &&
        summary.steps < options.max_steps) {
      summary.status = Status::kIllConditioned;
    }
    const double scale = unit / options.lambda;
    summary.x_norm *= scale;
    backend.ForEach(size, ScaledCopy<double, double>{scale, cg_.x(), x});
    return summary;
  }

 private:
  RestartedCg<Backend> cg_;
  typename Backend::template Buffer<T> step_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_SPARSE_SYSTEM_HPP_
