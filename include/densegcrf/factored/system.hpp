// One image's system for the direct solver, with A known only by its factors:
//
//     A v = sum_l W_l (F v_l),        (A'z)_l = F' (W_l' z).
//
// AA' only preconditions. Each answer is checked by these two products, so
// against F and W themselves. A mild system gets one step with F's products in
// float, which stands if its rounding is harmless. Other steps are in double.
#ifndef DENSEGCRF_FACTORED_SYSTEM_HPP_
#define DENSEGCRF_FACTORED_SYSTEM_HPP_

#include <algorithm>
#include <cmath>
#include <limits>

#include "densegcrf/dense/direct.hpp"
#include "densegcrf/factored/problem.hpp"

namespace densegcrf {

// The squared norms that a factored solve is judged by, besides Statistics.
struct FactoredNorms {
  double features;     // Of F, without its constant row.
  double largest_row;  // Of F, with it.
  // What |A|_F^2 would be if the terms of W F were unrelated. Where they cancel
  // it is far larger, and it is what rounding errors are in proportion to.
  double terms;
  double y;     // Of F x_l over all labels ...
  double sums;  // ... and the constant row's part of that.
  double u;     // Of W'z.
};

// One thread sums the few terms of each of these two.
struct SumFeatureNorms {
  int channels;
  const double* feature_squares;
  const double* weight_squares;
  FactoredNorms* norms;
  DENSEGCRF_ELEMENTWISE void operator()(Index) const {
    double features = 0, largest = 0, terms = 0;
    for (int c = 0; c <= channels; ++c) {
      const double row = feature_squares[c];
      if (c < channels) features += row;
      if (row > largest) largest = row;
      terms += row * weight_squares[c];
    }
    norms->features = features;
    norms->largest_row = largest;
    norms->terms = terms;
  }
};

struct SumColumnSquares {
  const double* first;
  int rows, stride;
  double* out;
  DENSEGCRF_ELEMENTWISE void operator()(Index) const {
    double sum = 0;
    for (Index row = 0; row < rows; ++row) {
      sum += first[row * stride] * first[row * stride];
    }
    *out = sum;
  }
};

template <typename Backend>
struct FactoredSystem {
  using T = typename Backend::Scalar;
  static constexpr bool kCanAmend = false;

  Factors<T> a;
  double lambda;
  const T* b;
  T* x;
  double* z;
  double* u;                     // W_l' z, as L x padded().
  double* y;                     // F x_l, likewise.
  const double* weight_squares;  // Each channel's, summed.
  double* feature_squares;
  FactoredNorms* norms;

  int dimension() const { return a.dimension; }

  // FF' squares whatever W F loses by cancelling, so the last resort forms A.
  int last_effort() const {
    return CheaperRoute(a) == Route::kBlocks ? kPreciseEffort : kLastEffort;
  }
  Route RouteFor(int effort) const {
    return effort == kLastEffort ? Route::kBlocks : CheaperRoute(a);
  }

  void Project(Backend& backend, int effort, double* ab,
               Statistics* statistics) const {
    backend.Gather(a, PrecisionFor(effort), b, y, feature_squares, statistics);
    backend.Weigh(Weights(), y, ab);
    backend.ForEach(
        1, SumFeatureNorms{a.channels, feature_squares, weight_squares, norms});
  }

  int Factorize(Backend& backend, int effort, double* factor, double* ab,
                Statistics* statistics) const {
    Project(backend, effort, ab, statistics);
    // The trace is usually about as large as the terms, which are known by now.
    if (Backend::kOnHost && effort == kRoughEffort &&
        RoughError(backend, 2 * backend.Read(norms).terms / lambda) >
            kMaxContraction) {
      return Factorize(backend, kPreciseEffort, factor, ab, statistics);
    }
    backend.FactorizeFactors(a, lambda, RouteFor(effort), PrecisionFor(effort),
                             factor, &statistics->trace);
    return effort;
  }

  void Expand(Backend& backend, int effort, int step, double* residual,
              Statistics* statistics) const {
    const Index count = Weights().columns;
    backend.Unweigh(Weights(), z, u);
    backend.Scatter(a,
                    IsRough(backend, effort, step) ? GramPrecision::kRough
                                                   : GramPrecision::kPrecise,
                    lambda, b, u, x, y, &statistics->x_squared);
    backend.Weigh(Weights(), y, residual);
    backend.ForEach(a.dimension, ScaledDifference{lambda, z, residual});
    backend.Dot(count, u, u, &norms->u);
    backend.Dot(count, y, y, &norms->y);
    backend.ForEach(1, SumColumnSquares{y + a.channels, a.labels, a.padded(),
                                        &norms->sums});
  }

  Verdict Judge(Backend& backend, int effort, int step,
                const Statistics& now) const {
    const FactoredNorms found = backend.Read(norms);
    const bool by_gram = RouteFor(effort) == Route::kFeatureGram;
    const double stiffness = (now.trace + found.terms) / lambda;
    Verdict verdict;
    if (effort == kRoughEffort) {
      verdict.contraction = RoughError(backend, stiffness);
    } else if (by_gram) {
      verdict.contraction = PreciseError(stiffness);
    } else {
      // Rounding moves A by some Q, and M by 2 |Q| / sqrt(lambda) of itself.
      verdict.contraction =
          PreciseError(now.trace / lambda + 2 * std::sqrt(stiffness));
    }
    verdict.final =
        effort != kRoughEffort && (!by_gram || verdict.contraction <= 1e-3);
    verdict.rough = IsRough(backend, effort, step);
    verdict.rounding = verdict.rough ? FloatRounding(now, found)
                                     : Rounding(now, now.trace + found.terms);
    verdict.settled = Settled(now, found, verdict);
    return verdict;
  }

 private:
  static constexpr double kFloatEpsilon = std::numeric_limits<float>::epsilon();
  // The gradients' factors are held to this relative error.
  static constexpr double kTolerance = 15 * kTarget<T>;
  // Beyond this terms / lambda, a step in float would seldom stand.
  static constexpr double kMildStiffness = 2000;

  // That of FF', and of its products with W in float.
  double RoughError(Backend& backend, double stiffness) const {
    return backend.RoughError(a.channels, stiffness) +
           4 * kFloatEpsilon * stiffness;
  }

  // A GPU would have to be waited for, so there every step is in double.
  bool IsRough(Backend& backend, int effort, int step) const {
    return Backend::kOnHost && effort == kRoughEffort && step == 1 &&
           backend.Read(norms).terms <= kMildStiffness * lambda;
  }

  // Each of the C additions in F'u rounds a partial sum, which is about as
  // large as the result A'z, or as unrelated terms would make it. Those errors
  // add up like a random walk. |A'z|^2 follows from b = lambda x + A'z and A x
  // = z.
  double FloatRounding(const Statistics& now,
                       const FactoredNorms& found) const {
    const double result = now.input_squared -
                          lambda * (lambda * now.x_squared + 2 * now.z_squared);
    const double terms =
        std::min(found.u * found.largest_row, found.terms * now.z_squared);
    return kFloatEpsilon *
           (std::sqrt(now.input_squared) +
            std::sqrt(a.channels * (std::abs(result) + terms)) / 2);
  }

  // The gradients are made from z and y, and y lacks the last step. That would
  // move x by at most `lack`, and so y by at most |F|_F times that.
  bool Settled(const Statistics& now, const FactoredNorms& found,
               const Verdict& verdict) const {
    const auto within = [](double error, double squared) {
      return error <= kTolerance * std::sqrt(std::max(squared, 0.0));
    };
    double lack = std::sqrt(now.step_energy) / lambda;
    double z_error = std::sqrt(now.step_squared);
    if (verdict.rough) {
      // Rounding points nowhere in particular, so a row of F takes up only
      // 1 / sqrt(HW) of it, and a row of A, 1 / sqrt(N). A float sum over a
      // block of pixels adds up to 8 roundings' worth.
      const double noise = verdict.rounding / lambda +
                           8 * kFloatEpsilon * std::sqrt(now.x_squared);
      lack += noise / std::sqrt(1.0 * a.pixels);
      z_error += noise * std::sqrt(found.terms / a.size());
      const double least = std::min(
          {now.input_squared, now.x_squared, found.u, found.y - found.sums});
      if (least < 1e-60 * a.size() * a.channels)
        return false;  // It may have underflowed.
    }
    return within(z_error, now.z_squared) &&
           within(std::sqrt(found.features) * lack, found.y - found.sums) &&
           within(std::sqrt(1.0 * a.constant * a.pixels) * lack, found.sums);
  }

  Matrix<T> Weights() const {
    return {a.weights, a.dimension, Index{a.labels} * a.padded()};
  }
};

}  // namespace densegcrf

#endif  // DENSEGCRF_FACTORED_SYSTEM_HPP_
