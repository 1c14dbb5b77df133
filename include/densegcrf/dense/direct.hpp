// The direct solver. By the Woodbury identity, with M = AA' + lambda I (D x D),
//
//     z = M^-1 A b,    x = (b - A'z) / lambda,    and then A x = z.
//
// Nearly all the work is in AA', so it is first computed roughly, and its
// factor only preconditions iterative refinement of z, in double. The pass that
// expands z into x also gives the residual A b - M z = lambda (A x - z), so
// every answer is checked against A itself.
#ifndef DENSEGCRF_DENSE_DIRECT_HPP_
#define DENSEGCRF_DENSE_DIRECT_HPP_

#include <cmath>
#include <limits>
#include <type_traits>
#include <vector>

#include "densegcrf/backend.hpp"

namespace densegcrf {

template <typename Backend>
class DenseDirect {
 public:
  using T = typename Backend::Scalar;

  void Reshape(const Shape& shape) {
    factor_size_ = Backend::FactorSize(shape.dimension);
    factors_.Reserve(shape.batch * factor_size_);
    residuals_.Reserve(Index{shape.batch} * shape.dimension);
    statistics_.Reserve(shape.batch);
    images_.resize(shape.batch);
  }

  // The forward pass factorises M, and the backward pass reuses the factor.
  // Different images may be solved at the same time.
  Summary Solve(Backend& backend, int index, const System<T>& system,
                Pass pass) {
    Image& image = images_[index];
    image.factor = factors_.data() + index * factor_size_;
    image.residual = residuals_.data() + Index{index} * system.a.rows;
    image.statistics = statistics_.data() + index;
    if (pass == Pass::kForward) {
      Factorize(backend, system, FirstPrecision(system.lambda), &image);
    } else {
      backend.Project(system.a, system.b, image.residual, image.statistics);
    }
    Summary summary = Refine(backend, system, pass, &image);
    if (summary.status == Status::kIllConditioned &&
        image.precision == GramPrecision::kRough) {
      Factorize(backend, system, GramPrecision::kPrecise, &image);
      summary = Refine(backend, system, pass, &image);
    }
    return summary;
  }

 private:
  static constexpr bool kFloat = std::is_same<T, float>::value;
  static constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
  // Refinement aims at these relative errors in x, in dB, and in z and w, whose
  // estimate is the most pessimistic ...
  static constexpr double kTarget = kFloat ? 2e-6 : 1e-12;
  static constexpr double kTargetForGradient = 4 * kTarget;
  static constexpr double kTargetForZ = 25 * kTarget;
  // ... and settles for this once double precision can do no better.
  static constexpr double kAcceptable = 1e-5;
  static constexpr int kMaxSteps = 8;

  struct Image {
    GramPrecision precision;
    Fingerprint fingerprint;
    double* factor;
    double* residual;
    Statistics* statistics;
  };

  // With so small a lambda, squares that underflow in float would matter.
  static GramPrecision FirstPrecision(double lambda) {
    return kFloat && lambda > 1e-20 ? GramPrecision::kRough
                                    : GramPrecision::kPrecise;
  }

  static void Factorize(Backend& backend, const System<T>& system,
                        GramPrecision precision, Image* image) {
    image->precision = precision;
    backend.Factorize(system.a, system.lambda, precision, image->factor,
                      system.b, image->residual, image->statistics);
  }

  // Starts from z = 0, for which the residual A b is already in place.
  static Summary Refine(Backend& backend, const System<T>& system, Pass pass,
                        Image* image) {
    const int dimension = system.a.rows;
    const bool precise = image->precision == GramPrecision::kPrecise;
    const double target = pass == Pass::kForward ? kTarget : kTargetForGradient;
    const auto correct = [&] {
      backend.Correct(dimension, image->factor, image->residual, system.z,
                      image->statistics);
    };
    backend.ForEach(dimension, Zero<double>{system.z});
    correct();
    double last_energy = std::numeric_limits<double>::infinity();
    for (int step = 1;; ++step) {
      backend.Expand(system.a, system.lambda, system.b, system.z, system.x,
                     image->residual, image->statistics);
      correct();
      const Statistics now = backend.Read(image->statistics);
      const Status inputs = CheckInputs(now, pass, &image->fingerprint);
      if (inputs != Status::kConverged) return {inputs};

      // A step measures the error only if the factor is close to M's. The
      // comparisons are written so that NaN fails them.
      const double stiffness = now.trace / system.lambda;
      const double contraction = precise
                                     ? 4 * kEpsilon * stiffness
                                     : backend.RoughError(dimension, stiffness);
      if (!(stiffness <= kMaxStiffness && contraction <= 0.5)) {
        return {Status::kIllConditioned};
      }

      // x lacks the last step, A'dz / lambda, and |A'dz|^2 <= dz' M dz. It also
      // carries the rounding of b - A'z, which may cancel. z has had the step.
      const double x_norm = std::sqrt(now.x_squared);
      const double z_norm = std::sqrt(now.z_squared);
      const double rounding = kEpsilon * (std::sqrt(now.input_squared) +
                                          std::sqrt(now.trace) * z_norm);
      const auto relative = [&](double error) {
        return error == 0 ? 0 : error / system.lambda / x_norm;
      };
      const double lack = std::sqrt(now.step_energy);
      const double step_norm = std::sqrt(now.step_squared);
      Summary summary{Status::kConverged, step, relative(lack + rounding),
                      x_norm, z_norm};
      if (contraction * step_norm <= kTargetForZ * z_norm) {
        if (summary.residual <= target) return summary;
        // Giving x that step costs far less than another full pass. It leaves
        // what the factor got wrong, and the rounding of a sum in T.
        const double slip = std::numeric_limits<T>::epsilon() *
                            std::sqrt(now.trace) * step_norm;
        const double amended = relative(contraction * lack + slip + rounding);
        if (amended <= target) {
          backend.Amend(system.a, system.lambda, image->residual, step_norm,
                        system.x);
          summary.residual = amended;
          return summary;
        }
      }
      if (step == kMaxSteps || !(now.step_energy < last_energy / 16)) {
        if (!(precise && summary.residual <= kAcceptable)) {
          summary.status = Status::kIllConditioned;
        }
        return summary;
      }
      last_energy = now.step_energy;
    }
  }

  Index factor_size_ = 0;
  typename Backend::template Buffer<double> factors_, residuals_;
  typename Backend::template Buffer<Statistics> statistics_;
  std::vector<Image> images_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_DENSE_DIRECT_HPP_
