// Conjugate gradients, for any positive definite operator on any back end.
#ifndef DENSEGCRF_CONJUGATE_GRADIENTS_HPP_
#define DENSEGCRF_CONJUGATE_GRADIENTS_HPP_

#include <cmath>
#include <utility>

#include "densegcrf/backend.hpp"

namespace densegcrf {

// Between two convergence checks the residual may reach exactly zero; the steps
// that follow must then change nothing.
DENSEGCRF_ELEMENTWISE inline double StepLength(const double* numerator,
                                               const double* denominator) {
  return *denominator > 0 ? *numerator / *denominator : 0;
}

// x += alpha p and r -= alpha Hp, where alpha = r'r / p'Hp.
template <typename T>
struct Advance {
  const double* r_squared;
  const double* curvature;
  const T* p;
  const T* hp;
  T* x;
  T* r;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    const T alpha = static_cast<T>(StepLength(r_squared, curvature));
    x[i] += alpha * p[i];
    r[i] -= alpha * hp[i];
  }
};

// p = r + beta p, where beta = r'r / (the last r'r).
template <typename T>
struct Redirect {
  const double* r_squared;
  const double* last_r_squared;
  const T* r;
  T* p;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    p[i] = r[i] + static_cast<T>(StepLength(r_squared, last_r_squared)) * p[i];
  }
};

template <typename Backend>
class ConjugateGradients {
 public:
  using T = typename Backend::Scalar;

  void Reshape(Index size) {
    size_ = size;
    p_.Reserve(size);
    hp_.Reserve(size);
    scalars_.Reserve(3);
  }

  // Solves H x = r from x = 0, where apply(p, hp) sets hp = H p. It overwrites
  // r with the running residual, and stops when that has a norm below `target`.
  // Returns the number of steps. The running residual drifts from the true one,
  // which the caller must therefore check.
  template <typename Operator>
  int Solve(Backend& backend, const Operator& apply, T* r, T* x, double target,
            int max_steps) {
    T* p = p_.data();
    T* hp = hp_.data();
    double* r_squared = scalars_.data();
    double* last_r_squared = r_squared + 1;
    double* curvature = r_squared + 2;
    backend.ForEach(size_, Zero<T>{x});
    backend.ForEach(size_, ScaledCopy<T, T>{1, r, p});
    backend.Dot(size_, r, r, r_squared);
    for (int step = 1;; ++step) {
      apply(p, hp);
      backend.Dot(size_, p, hp, curvature);
      backend.ForEach(size_, Advance<T>{r_squared, curvature, p, hp, x, r});
      std::swap(r_squared, last_r_squared);
      backend.Dot(size_, r, r, r_squared);
      if (step == max_steps) return step;
      if (step % Backend::kStepsPerCheck == 0 &&
          !(std::sqrt(backend.Read(r_squared)) > target)) {
        return step;
      }
      backend.ForEach(size_, Redirect<T>{r_squared, last_r_squared, r, p});
    }
  }

 private:
  Index size_ = 0;
  typename Backend::template Buffer<T> p_, hp_;
  typename Backend::template Buffer<double> scalars_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CONJUGATE_GRADIENTS_HPP_
