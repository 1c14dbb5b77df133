// One image's system for the direct solver, with A known only by its factors:
//
//     A v = sum_l W_l (F v_l),        (A'z)_l = F' (W_l' z).
//
// AA' only preconditions. Each answer is checked by these two products, in
// double, so against F and W themselves.
#ifndef DENSEGCRF_FACTORED_SYSTEM_HPP_
#define DENSEGCRF_FACTORED_SYSTEM_HPP_

#include <algorithm>
#include <cmath>

#include "densegcrf/dense/direct.hpp"
#include "densegcrf/factored/problem.hpp"

namespace densegcrf {

// The squared norms that a factored solve is judged by, besides Statistics.
struct FactoredNorms {
  double features;  // Of F, without its constant row.
  // What |A|_F^2 would be if the terms of W F were unrelated. Where they cancel
  // it is far larger, and it is what rounding errors are in proportion to.
  double terms;
  double y,
      sums;  // Of F x_l over all labels: by features, and by the constant.
  double u;  // Of W'z.
};

// One thread sums these few terms.
struct SumNorms {
  int channels, padded, labels;
  const double* feature_squares;
  const double* weight_squares;
  const double* y;
  FactoredNorms* norms;
  DENSEGCRF_ELEMENTWISE void operator()(Index) const {
    double features = 0, terms = 0, sums = 0;
    for (int c = 0; c <= channels; ++c) {
      if (c < channels) features += feature_squares[c];
      terms += feature_squares[c] * weight_squares[c];
    }
    for (int l = 0; l < labels; ++l) {
      const double sum = y[Index{l} * padded + channels];
      sums += sum * sum;
    }
    norms->features = features;
    norms->terms = terms;
    norms->sums = sums;
    norms->y -= sums;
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
  }

  void Factorize(Backend& backend, int effort, double* factor, double* ab,
                 Statistics* statistics) const {
    Project(backend, effort, ab, statistics);
    backend.FactorizeFactors(a, lambda, RouteFor(effort), PrecisionFor(effort),
                             factor, &statistics->trace);
  }

  void Expand(Backend& backend, double* residual,
              Statistics* statistics) const {
    const Index count = Weights().columns;
    backend.Unweigh(Weights(), z, u);
    backend.Scatter(a, lambda, b, u, x, y, &statistics->x_squared);
    backend.Weigh(Weights(), y, residual);
    backend.ForEach(a.dimension, ScaledDifference{lambda, z, residual});
    backend.Dot(count, u, u, &norms->u);
    backend.Dot(count, y, y, &norms->y);
    backend.ForEach(1, SumNorms{a.channels, a.padded(), a.labels,
                                feature_squares, weight_squares, y, norms});
  }

  Verdict Judge(Backend& backend, int effort, const Statistics& now) const {
    const FactoredNorms found = backend.Read(norms);
    const bool by_gram = RouteFor(effort) == Route::kFeatureGram;
    Verdict verdict;
    verdict.magnitude = now.trace + found.terms;
    const double stiffness = verdict.magnitude / lambda;
    if (effort == kRoughEffort) {
      verdict.contraction =
          backend.RoughError(a.channels, stiffness) +
          4 * std::numeric_limits<float>::epsilon() * stiffness;
    } else if (by_gram) {
      verdict.contraction = PreciseError(stiffness);
    } else {
      // Rounding moves A by some Q, and M by 2 |Q| / sqrt(lambda) of itself.
      verdict.contraction =
          PreciseError(now.trace / lambda + 2 * std::sqrt(stiffness));
    }
    verdict.final =
        effort != kRoughEffort && (!by_gram || verdict.contraction <= 1e-3);

    // The gradients are made from u and y, which lack the last step. It would
    // move x by at most `lack`, and so y by at most |F|_F times that.
    constexpr double kTolerance = 10 * kTarget<T>;
    const double lack = std::sqrt(now.step_energy) / lambda;
    const auto settled = [&](double rows_squared, double result_squared) {
      return std::sqrt(rows_squared) * lack <=
             kTolerance * std::sqrt(std::max(result_squared, 0.0));
    };
    verdict.settled =
        std::sqrt(now.step_squared) <= kTolerance * std::sqrt(now.z_squared) &&
        settled(found.features, found.y) &&
        settled(static_cast<double>(a.constant) * a.pixels, found.sums);
    return verdict;
  }

 private:
  Matrix<T> Weights() const {
    return {a.weights, a.dimension, Index{a.labels} * a.padded()};
  }
};

}  // namespace densegcrf

#endif  // DENSEGCRF_FACTORED_SYSTEM_HPP_
