// Conjugate gradients to a proven accuracy, on H x = b where no eigenvalue of H
// is below 1, so that the residual, or gap, b - H x bounds the error of x.
//
// The steps run in the data's own precision. x is summed in double, and its
// true gap is taken in double, with a restart if that is too large: once
// rounded to float, even the exact x has a large gap.
#ifndef DENSEGCRF_RESTARTED_CG_HPP_
#define DENSEGCRF_RESTARTED_CG_HPP_

#include <algorithm>
#include <limits>
#include <type_traits>

#include "densegcrf/backend.hpp"
#include "densegcrf/conjugate_gradients.hpp"

namespace densegcrf {

template <typename T>
double ToleranceFor(const Options& options) {
  if (options.tolerance > 0) return options.tolerance;
  return std::is_same<T, float>::value ? 1e-6 : 1e-10;
}

// What the caller finds out about an x.
struct Measurement {
  double gap_norm;
  double x_norm;
  double tolerance;  // The most that gap_norm / x_norm may be.
  // Below 1, it asks for a gap smaller by this factor, but doesn't insist.
  double shrink = 1;
};

template <typename Backend>
class RestartedCg {
 public:
  using T = typename Backend::Scalar;

  // The operator may read `margin` zeros beyond each end of a vector.
  void Reserve(Index size, Index margin = 0) {
    cg_.Reserve(size, margin);
    r_.Reserve(size);
    x_.Reserve(size, margin);
    gap_.Reserve(size);
  }

  // The caller puts b here, and measure() puts b - H x here.
  double* gap() const { return gap_.data(); }
  const double* x() const { return x_.data(); }

  // apply and m are as for ConjugateGradients. measure(restart) updates gap()
  // from x(), and returns a Measurement. `step` is scratch memory.
  template <typename Operator, typename M, typename Measure>
  Summary Solve(Backend& backend, Index size, double b_norm,
                const Operator& apply, const M& m, const Measure& measure,
                const Options& options, T* step) {
    double* x = x_.Take(backend, size);
    backend.ForEach(size, Zero<double>{x});
    Summary summary;
    Measurement last{b_norm, 0, ToleranceFor<T>(options)};
    double shrink = last.tolerance;  // What the gap must be multiplied by.
    for (int restart = 0; last.gap_norm > 0; ++restart) {
      // A right-hand side of norm 1 keeps tiny gradients from underflowing.
      backend.ForEach(
          size, ScaledCopy<double, T>{1 / last.gap_norm, gap(), r_.data()});
      summary.steps += cg_.Solve(backend, size, apply, m, r_.data(), step,
                                 std::max(shrink / 2, kEpsilon),
                                 options.max_steps - summary.steps);
      backend.ForEach(size, Accumulate<T>{last.gap_norm, step, x});
      last = measure(restart);
      summary.x_norm = last.x_norm;
      summary.residual = last.gap_norm / last.x_norm;
      shrink = std::min(last.tolerance / summary.residual, last.shrink);
      if (!(shrink < 1) || restart == kMaxRestarts ||
          summary.steps == options.max_steps) {
        break;
      }
    }
    if (!(summary.residual <= last.tolerance)) {
      summary.status = Status::kNoConvergence;
    }
    return summary;
  }

 private:
  static constexpr double kEpsilon = std::numeric_limits<T>::epsilon();
  static constexpr int kMaxRestarts = 10;

  ConjugateGradients<Backend> cg_;
  typename Backend::template Buffer<T> r_;
  typename Backend::template Buffer<double> gap_;
  PaddedBuffer<Backend, double> x_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_RESTARTED_CG_HPP_
