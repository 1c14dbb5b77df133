// The paper's solver: conjugate gradients on (A'A + lambda I) x = b, with two
// BLAS matrix-vector products a step.
#ifndef DENSEGCRF_DENSE_ITERATIVE_HPP_
#define DENSEGCRF_DENSE_ITERATIVE_HPP_

#include <algorithm>
#include <cmath>
#include <vector>

#include "densegcrf/backend.hpp"
#include "densegcrf/restarted_cg.hpp"

namespace densegcrf {

template <typename Backend>
class DenseIterative {
 public:
  using T = typename Backend::Scalar;

  void Reshape(const Shape& shape) {
    cg_.Reserve(shape.size);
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
    const double tolerance = ToleranceFor<T>(options);
    backend.Project(system.a, system.b, system.z, statistics_.data());
    const Statistics inputs = backend.Read(statistics_.data());
    const Status status = CheckInputs(inputs, pass, &fingerprints_[index]);
    if (status != Status::kConverged) return {status};

    // The steps solve (A'A / lambda + I) x = b / lambda.
    const auto apply = [&](const T* p, T* hp, Sums* curvature) {
      backend.Gemv(system.a, false, static_cast<T>(1 / lambda), p, 0,
                   ap_.data());
      backend.ForEach(size, ScaledCopy<T, T>{1, p, hp});
      backend.Gemv(system.a, true, 1, ap_.data(), 1, hp);
      backend.Dot(size, p, hp, &curvature->first);
    };
    double z_norm = 0;
    const auto measure = [&](int restart) {
      const Norms norms = Measure(backend, system);
      Measurement found{std::sqrt(norms.gap_squared),
                        std::sqrt(norms.x_squared), tolerance};
      // The gradient needs z to be accurate too, even where it is small. If it
      // is as good as zero that can't be had, so it gets only a few restarts.
      z_norm = std::sqrt(norms.z_squared);
      const double z_error = std::min(std::sqrt(norms.ar_squared) / lambda,
                                      found.gap_norm * std::sqrt(lambda) / 2);
      if (z_error > 0 && restart < kRestartsForZ) {
        found.shrink = kZSlack * tolerance * z_norm / z_error;
      }
      return found;
    };
    backend.ForEach(size,
                    ScaledCopy<T, double>{1 / lambda, system.b, cg_.gap()});
    Summary summary =
        cg_.Solve(backend, size, std::sqrt(inputs.input_squared) / lambda,
                  apply, Unpreconditioned{}, measure, options, system.x);
    summary.z_norm = z_norm;
    backend.ForEach(size, ScaledCopy<double, T>{1, cg_.x(), system.x});
    return summary;
  }

 private:
  static constexpr int kRestartsForZ = 2;
  static constexpr double kZSlack = 30;  // z's tolerance, as a multiple of x's.

  struct Norms {
    double gap_squared, x_squared, z_squared, ar_squared;
  };

  // Sets z = A x and gap = (b - A'z) / lambda - x and A r, all in double.
  Norms Measure(Backend& backend, const System<T>& system) {
    const Index size = system.a.columns;
    const double* x = cg_.x();
    double* gap = cg_.gap();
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

  RestartedCg<Backend> cg_;
  typename Backend::template Buffer<T> ap_;
  typename Backend::template Buffer<double> ar_;
  typename Backend::template Buffer<Norms> norms_;
  typename Backend::template Buffer<Statistics> statistics_;
  std::vector<Fingerprint> fingerprints_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_DENSE_ITERATIVE_HPP_
