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

constexpr double kDoubleEpsilon = std::numeric_limits<double>::epsilon();

// A factor further than this from M's can't measure the error.
constexpr double kMaxContraction = 0.5;

// Refinement aims at this relative error in x.
template <typename T>
constexpr double kTarget = std::is_same<T, float>::value ? 2e-6 : 1e-12;

// M is factorised again with more effort whenever refinement fails.
enum Effort { kRoughEffort, kPreciseEffort, kLastEffort };

inline GramPrecision PrecisionFor(int effort) {
  return effort == kRoughEffort ? GramPrecision::kRough
                                : GramPrecision::kPrecise;
}

// Like a back end's RoughError(), for sums in double.
inline double PreciseError(double stiffness) {
  return 4 * kDoubleEpsilon * stiffness;
}

// What a system knows about the last step, beyond the statistics.
struct Verdict {
  double contraction;   // How far the factor's M can be from the true one.
  double rounding;      // The error of b - A'z.
  bool final;           // If the steps stall, rounding alone is to blame.
  bool settled = true;  // What else the gradients need is accurate.
  bool rough = false;   // The residual was taken in float.
};

// The rounding of b - A'z in double, where |A|_F^2 is `magnitude`.
inline double Rounding(const Statistics& now, double magnitude) {
  return kDoubleEpsilon * (std::sqrt(now.input_squared) +
                           std::sqrt(magnitude) * std::sqrt(now.z_squared));
}

// A system whose A is stored. factored/system.hpp has the other kind.
template <typename Backend>
struct StoredSystem : System<typename Backend::Scalar> {
  static constexpr bool kCanAmend = true;

  int dimension() const { return this->a.rows; }
  int last_effort() const { return kPreciseEffort; }

  void Project(Backend& backend, int, double* ab,
               Statistics* statistics) const {
    backend.Project(this->a, this->b, ab, statistics);
  }
  // Returns the effort that it took.
  int Factorize(Backend& backend, int effort, double* factor, double* ab,
                Statistics* statistics) const {
    backend.Factorize(this->a, this->lambda, PrecisionFor(effort), factor,
                      this->b, ab, statistics);
    return effort;
  }
  void Expand(Backend& backend, int, int, double* residual,
              Statistics* statistics) const {
    backend.Expand(this->a, this->lambda, this->b, this->z, this->x, residual,
                   statistics);
  }
  Verdict Judge(Backend& backend, int effort, int,
                const Statistics& now) const {
    const double stiffness = now.trace / this->lambda;
    const bool rough = effort == kRoughEffort;
    return {rough ? backend.RoughError(dimension(), stiffness)
                  : PreciseError(stiffness),
            Rounding(now, now.trace), !rough};
  }
};

template <typename Backend>
class DenseDirect {
 public:
  using T = typename Backend::Scalar;

  void Reshape(int batch, int dimension) {
    factor_size_ = Backend::FactorSize(dimension);
    factors_.Reserve(batch * factor_size_);
    residuals_.Reserve(Index{batch} * dimension);
    statistics_.Reserve(batch);
    images_.resize(batch);
  }

  // The forward pass factorises M, and the backward pass reuses the factor.
  // Different images may be solved at the same time.
  template <typename AnySystem>
  Summary Solve(Backend& backend, int index, const AnySystem& system,
                Pass pass) {
    Image& image = images_[index];
    image.factor = factors_.data() + index * factor_size_;
    image.residual = residuals_.data() + Index{index} * system.dimension();
    image.statistics = statistics_.data() + index;
    if (pass == Pass::kForward) {
      Factorize(backend, system, FirstEffort(system.lambda), &image);
    } else {
      system.Project(backend, image.effort, image.residual, image.statistics);
    }
    for (;;) {
      const Summary summary = Refine(backend, system, pass, &image);
      if (summary.status != Status::kIllConditioned ||
          image.effort == system.last_effort())
        return summary;
      Factorize(backend, system, image.effort + 1, &image);
    }
  }

 private:
  // The targets for dB, and for z and w, whose estimate is the most
  // pessimistic.
  static constexpr double kTargetForGradient = 4 * kTarget<T>;
  static constexpr double kTargetForZ = 25 * kTarget<T>;
  // Refinement settles for this once double precision can do no better.
  static constexpr double kAcceptable = 1e-5;
  static constexpr int kMaxSteps = 8;

  struct Image {
    int effort;
    Fingerprint fingerprint;
    double* factor;
    double* residual;
    Statistics* statistics;
  };

  // With so small a lambda, squares that underflow in float would matter.
  static int FirstEffort(double lambda) {
    return std::is_same<T, float>::value && lambda > 1e-20 ? kRoughEffort
                                                           : kPreciseEffort;
  }

  template <typename AnySystem>
  static void Factorize(Backend& backend, const AnySystem& system, int effort,
                        Image* image) {
    image->effort = system.Factorize(backend, effort, image->factor,
                                     image->residual, image->statistics);
  }

  // Starts from z = 0, for which the residual A b is already in place.
  template <typename AnySystem>
  static Summary Refine(Backend& backend, const AnySystem& system, Pass pass,
                        Image* image) {
    const int dimension = system.dimension();
    const double target =
        pass == Pass::kForward ? kTarget<T> : kTargetForGradient;
    const auto correct = [&] {
      backend.Correct(dimension, image->factor, image->residual, system.z,
                      image->statistics);
    };
    backend.ForEach(dimension, Zero<double>{system.z});
    correct();
    double last_energy = std::numeric_limits<double>::infinity();
    for (int step = 1;; ++step) {
      system.Expand(backend, image->effort, step, image->residual,
                    image->statistics);
      correct();
      const Statistics now = backend.Read(image->statistics);
      const Status inputs = CheckInputs(now, pass, &image->fingerprint);
      if (inputs != Status::kConverged) return {inputs};

      // A step measures the error only if the factor is close to M's. The
      // comparisons are written so that NaN fails them.
      const Verdict verdict = system.Judge(backend, image->effort, step, now);
      const double contraction = verdict.contraction;
      if (!(now.trace / system.lambda <= kMaxStiffness &&
            contraction <= kMaxContraction)) {
        return {Status::kIllConditioned};
      }

      // x lacks the last step, A'dz / lambda, and |A'dz|^2 <= dz' M dz. It also
      // carries the rounding of b - A'z, which may cancel. z has had the step.
      const double x_norm = std::sqrt(now.x_squared);
      const double z_norm = std::sqrt(now.z_squared);
      const double rounding = verdict.rounding;
      const auto relative = [&](double error) {
        return error == 0 ? 0 : error / system.lambda / x_norm;
      };
      const double lack = std::sqrt(now.step_energy);
      const double step_norm = std::sqrt(now.step_squared);
      Summary summary{Status::kConverged, step, relative(lack + rounding),
                      x_norm, z_norm};
      if (verdict.settled && contraction * step_norm <= kTargetForZ * z_norm) {
        if (summary.residual <= target) return summary;
        if constexpr (AnySystem::kCanAmend) {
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
      }
      if (step == kMaxSteps || !(now.step_energy < last_energy / 16)) {
        if (!(verdict.final && summary.residual <= kAcceptable)) {
          summary.status = Status::kIllConditioned;
        }
        return summary;
      }
      if (!verdict.rough) last_energy = now.step_energy;
    }
  }

  Index factor_size_ = 0;
  typename Backend::template Buffer<double> factors_, residuals_;
  typename Backend::template Buffer<Statistics> statistics_;
  std::vector<Image> images_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_DENSE_DIRECT_HPP_
