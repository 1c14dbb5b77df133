// The paper's solver: conjugate gradients on (A'A + lambda I) x = b, with two
// BLAS matrix-vector products a step.
//
// The steps run in the data's own precision. x is summed in double, and its
// true residual r is taken in double, with a restart if that is too large: once
// rounded to float, even the exact x has a large residual, and A x cancels.
// No eigenvalue is below lambda, so |r| / lambda bounds the error of x.
#ifndef DENSEGCRF_DENSE_ITERATIVE_HPP_
#define DENSEGCRF_DENSE_ITERATIVE_HPP_

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <vector>

#include "densegcrf/backend.hpp"
#include "densegcrf/conjugate_gradients.hpp"

namespace densegcrf {

template <typename Backend>
class DenseIterative {
 public:
  using T = typename Backend::Scalar;

  void Reshape(const Shape& shape) {
    cg_.Reshape(shape.size);
    r_.Reserve(shape.size);
    x_.Reserve(shape.size);
    gap_.Reserve(shape.size);
    ap_.Reserve(shape.dimension);
    ar_.Reserve(shape.dimension);
    norms_.Reserve(1);
    statistics_.Reserve(1);
    fingerprints_.resize(shape.batch);
  }

  // Images share the scratch memory, so they are solved one after another.
  Summary Solve(Backend& backend, int index, const System<T>& system, Pass pass,
                const Options& options) {
    const Index size = system.a.columns;
    const double lambda = system.lambda;
    const double tolerance =
        options.tolerance > 0 ? options.tolerance : kDefaultTolerance;
    backend.Project(system.a, system.b, system.z, statistics_.data());
    const Statistics inputs = backend.Read(statistics_.data());
    Summary summary{CheckInputs(inputs, pass, &fingerprints_[index])};
    if (summary.status != Status::kConverged) return summary;

    // The steps solve (A'A / lambda + I) dx = gap, where gap = r / lambda.
    const auto apply = [&](const T* p, T* hp) {
      backend.Gemv(system.a, false, static_cast<T>(1 / lambda), p, 0,
                   ap_.data());
      backend.ForEach(size, ScaledCopy<T, T>{1, p, hp});
      backend.Gemv(system.a, true, 1, ap_.data(), 1, hp);
    };
    backend.ForEach(size, Zero<double>{x_.data()});
    backend.ForEach(size,
                    ScaledCopy<T, double>{1 / lambda, system.b, gap_.data()});
    double gap = std::sqrt(inputs.input_squared) / lambda;
    double shrink = tolerance;  // What the gap must still be multiplied by.
    for (int restart = 0; gap > 0; ++restart) {
      // A right-hand side of norm 1 keeps tiny gradients from underflowing.
      backend.ForEach(size,
                      ScaledCopy<double, T>{1 / gap, gap_.data(), r_.data()});
      summary.steps += cg_.Solve(backend, apply, r_.data(), system.x,
                                 std::max(shrink / 2, kEpsilon),
                                 options.max_steps - summary.steps);
      backend.ForEach(size, Accumulate<T>{gap, system.x, x_.data()});
      const Norms norms = Measure(backend, system);
      gap = std::sqrt(norms.gap_squared);
      summary.x_norm = std::sqrt(norms.x_squared);
      summary.z_norm = std::sqrt(norms.z_squared);
      summary.residual = gap / summary.x_norm;
      shrink = tolerance / summary.residual;

      // The gradient needs z to be accurate too, even where it is small. If it
      // is as good as zero that can't be had, so it gets only a few restarts.
      const double z_error = std::min(std::sqrt(norms.ar_squared) / lambda,
                                      gap * std::sqrt(lambda) / 2);
      if (z_error > 0 && restart < kRestartsForZ) {
        shrink =
            std::min(shrink, kZSlack * tolerance * summary.z_norm / z_error);
      }
      if (!(shrink < 1) || restart == kMaxRestarts ||
          summary.steps == options.max_steps) {
        break;
      }
    }
    if (!(summary.residual <= tolerance))
      summary.status = Status::kNoConvergence;
    backend.ForEach(size, ScaledCopy<double, T>{1, x_.data(), system.x});
    return summary;
  }

 private:
  static constexpr double kDefaultTolerance =
      std::is_same<T, float>::value ? 1e-6 : 1e-10;
  static constexpr double kEpsilon = std::numeric_limits<T>::epsilon();
  static constexpr int kMaxRestarts = 10;
  static constexpr int kRestartsForZ = 2;
  static constexpr double kZSlack = 30;  // z's tolerance, as a multiple of x's.

  struct Norms {
    double gap_squared, x_squared, z_squared, ar_squared;
  };

  // Sets z = A x and gap = (b - A'z) / lambda - x and A r, all in double.
  Norms Measure(Backend& backend, const System<T>& system) {
    const Index size = system.a.columns;
    double* x = x_.data();
    double* gap = gap_.data();
    Norms* norms = norms_.data();
    backend.Project(system.a, x, system.z, statistics_.data());
    backend.Expand(system.a, system.lambda, system.b, system.z, gap, ar_.data(),
                   statistics_.data());
    backend.ForEach(size, Accumulate<double>{-1, x, gap});
    backend.Dot(size, gap, gap, &norms->gap_squared);
    backend.Dot(size, x, x, &norms->x_squared);
    backend.Dot(system.a.rows, system.z, system.z, &norms->z_squared);
    backend.Dot(system.a.rows, ar_.data(), ar_.data(), &norms->ar_squared);
    return backend.Read(norms);
  }

  ConjugateGradients<Backend> cg_;
  typename Backend::template Buffer<T> r_, ap_;
  typename Backend::template Buffer<double> x_, gap_, ar_;
  typename Backend::template Buffer<Norms> norms_;
  typename Backend::template Buffer<Statistics> statistics_;
  std::vector<Fingerprint> fingerprints_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_DENSE_ITERATIVE_HPP_
