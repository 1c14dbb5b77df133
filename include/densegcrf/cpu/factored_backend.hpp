// The CPU back end for factored embeddings. F is visited a block of pixels at a
// time, and threads take different blocks.
#ifndef DENSEGCRF_CPU_FACTORED_BACKEND_HPP_
#define DENSEGCRF_CPU_FACTORED_BACKEND_HPP_

#include <functional>

#include "densegcrf/cpu/backend.hpp"
#include "densegcrf/factored/problem.hpp"

namespace densegcrf {

template <typename T>
class CpuFactoredBackend : public CpuBackend<T> {
 public:
  CpuFactoredBackend() : CpuBackend<T>(nullptr) {}

  // Lays the weights out as Factors has them; the bias may be null. `squares`
  // gets each padded channel's sum of squares, and then their total.
  void PackWeights(const FactoredShape& shape, const T* weight, const T* bias,
                   T* packed, double* squares);

  // out (+)= left' right, which is rows x columns.
  void Multiply(int depth, int rows, Index columns, const T* left,
                const T* right, bool accumulate, T* out) const;

  // Calls solve(backend, image) for each image, perhaps at the same time. The
  // operations below are for use inside it.
  template <typename Function>
  void ForEachImage(const FactoredShape& shape, const Function& solve) {
    RunImages(shape, std::cref(solve));
  }

  // The scores are so large a part of the work that even copying them is
  // shared.
  template <typename Function>
  void ForEach(Index count, Function function) const {
    const auto run = [&](Index first, Index end) {
      CpuBackend<T>::ForEach(end - first,
                             [=](Index i) { function(first + i); });
    };
    RunRanges(count, std::cref(run));
  }

  // y_l = F v_l, as L x padded(). It also takes |v|^2, F's fingerprint, and the
  // sum of squares of each of F's rows.
  void Gather(const Factors<T>& a, GramPrecision precision, const T* v,
              double* y, double* squares, Statistics* statistics) const;

  // x_l = (b_l - F'u_l) / lambda and y_l = F x_l, in one pass over F. Here and
  // above, rough sums may be in T, and precise ones are in double.
  void Scatter(const Factors<T>& a, GramPrecision precision, double lambda,
               const T* b, const double* u, T* x, double* y,
               double* x_squared) const;

  // out = W y, and u = W'z, in double.
  void Weigh(Matrix<T> w, const double* y, double* out) const;
  void Unweigh(Matrix<T> w, const double* z, double* u) const;

  // Factorises M = AA' + lambda I. The trace is as in Statistics.
  void FactorizeFactors(const Factors<T>& a, double lambda, Route route,
                        GramPrecision precision, double* factor,
                        double* trace) const;

  // out = mix' [first; second], which is C x HW. mix is 2L x padded(), and the
  // others are L x HW.
  void MixScores(const FactoredShape& shape, const T* mix, const T* first,
                 const T* second, T* out) const;

 private:
  void RunImages(const FactoredShape& shape,
                 const std::function<void(CpuFactoredBackend&, int)>& solve);
  void RunRanges(Index count,
                 const std::function<void(Index, Index)>& run) const;
  template <typename V>
  void GatherIn(const Factors<T>& a, const T* v, double* y, double* squares,
                Statistics* statistics) const;
  template <typename V>
  double ScatterIn(const Factors<T>& a, double lambda, const T* b,
                   const double* u, T* x, double* y) const;
  template <typename V>
  void SumByBlocks(const Factors<T>& a) const;
  template <typename V>
  void SumByFeatureGram(const Factors<T>& a, GramPrecision precision) const;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_FACTORED_BACKEND_HPP_
