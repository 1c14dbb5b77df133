// Preconditioned conjugate gradients, for any positive definite operator H on
// any back end.
#ifndef DENSEGCRF_CONJUGATE_GRADIENTS_HPP_
#define DENSEGCRF_CONJUGATE_GRADIENTS_HPP_

#include <cmath>
#include <utility>

#include "densegcrf/backend.hpp"

namespace densegcrf {

// Between two convergence checks the residual may reach exactly zero; the steps
// that follow must then change nothing.
DENSEGCRF_ELEMENTWISE inline double Ratio(const double* numerator,
                                          const double* denominator) {
  return *denominator > 0 ? *numerator / *denominator : 0;
}

// The ratio of two scalars in a back end's memory. The host divides once, ahead
// of a loop; a device's threads each do, so that the host need not wait.
template <typename T, bool kOnHost>
struct StepLength {
  const double* numerator;
  const double* denominator;
  DENSEGCRF_ELEMENTWISE T operator()() const {
    return static_cast<T>(Ratio(numerator, denominator));
  }
};

template <typename T>
struct StepLength<T, true> {
  StepLength(const double* numerator, const double* denominator)
      : value(static_cast<T>(Ratio(numerator, denominator))) {}
  DENSEGCRF_ELEMENTWISE T operator()() const { return value; }
  T value;
};

// x = 0 and p = M^-1 r. Returns r.
template <typename T, typename Preconditioner>
struct Start {
  Preconditioner precondition;
  const T* r;
  T* x;
  T* p;
  DENSEGCRF_ELEMENTWISE T operator()(Index i) const {
    x[i] = 0;
    p[i] = precondition(i, r[i]);
    return r[i];
  }
};

// x += alpha p and r -= alpha Hp. Returns the new r.
template <typename T, typename Length>
struct Advance {
  Length alpha;
  const T* p;
  const T* hp;
  T* x;
  T* r;
  DENSEGCRF_ELEMENTWISE T operator()(Index i) const {
    const T length = alpha();
    x[i] += length * p[i];
    return r[i] -= length * hp[i];
  }
};

// p = M^-1 r + beta p.
template <typename T, typename Length, typename Preconditioner>
struct Redirect {
  Length beta;
  Preconditioner precondition;
  const T* r;
  T* p;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    p[i] = precondition(i, r[i]) + beta() * p[i];
  }
};

// A preconditioner is a diagonal matrix M, and gives entries of M^-1 r. Its
// Update() runs update(i), which returns r[i], for each i. That leaves r'r in
// norms->first, and r'M^-1 r at Energy(norms).
struct Unpreconditioned {
  template <typename T>
  DENSEGCRF_ELEMENTWISE T operator()(Index, T r) const {
    return r;
  }
  template <typename Backend, typename Function, typename T>
  void Update(Backend& backend, Index size, const Function& update, const T* r,
              Sums* norms) const {
    backend.ForEach(size, update);
    backend.Dot(size, r, r, &norms->first);
  }
  static const double* Energy(const Sums* norms) { return &norms->first; }
};

// M is H's own diagonal, whose reciprocals are inverse[i].
template <typename T, typename Array>
struct Jacobi {
  Array inverse;

  template <typename Function>
  struct Norms {
    Function update;
    Array inverse;
    DENSEGCRF_ELEMENTWISE void operator()(Index i, T& squared, T& energy,
                                          T&) const {
      const T r = update(i);
      squared += r * r;
      energy += r * (inverse[i] * r);
    }
  };

  DENSEGCRF_ELEMENTWISE T operator()(Index i, T r) const {
    return inverse[i] * r;
  }
  template <typename Backend, typename Function>
  void Update(Backend& backend, Index size, const Function& update, const T*,
              Sums* norms) const {
    backend.template Sum<T>(size, Norms<Function>{update, inverse}, norms);
  }
  static const double* Energy(const Sums* norms) { return &norms->second; }
};

template <typename Backend>
class ConjugateGradients {
 public:
  using T = typename Backend::Scalar;

  void Reserve(Index size, Index margin) {
    p_.Reserve(size, margin);
    hp_.Reserve(size);
    scalars_.Reserve(3);
  }

  // Solves H x = r from x = 0, where apply(p, hp, curvature) sets hp = H p and
  // curvature->first = p'Hp. It overwrites r with the running residual, and
  // stops when that has a norm below `target`. Returns the number of steps. The
  // running residual drifts from the true one, which the caller must therefore
  // check.
  template <typename Operator, typename M>
  int Solve(Backend& backend, Index size, const Operator& apply, const M& m,
            T* r, T* x, double target, int max_steps) {
    using Length = StepLength<T, Backend::kOnHost>;
    T* p = p_.Take(backend, size);
    T* hp = hp_.data();
    Sums* norms = scalars_.data();
    Sums* last_norms = norms + 1;
    Sums* curvature = norms + 2;
    m.Update(backend, size, Start<T, M>{m, r, x, p}, r, norms);
    for (int step = 1;; ++step) {
      apply(p, hp, curvature);
      const Length alpha{M::Energy(norms), &curvature->first};
      std::swap(norms, last_norms);
      m.Update(backend, size, Advance<T, Length>{alpha, p, hp, x, r}, r, norms);
      if (step == max_steps) return step;
      if (step % Backend::kStepsPerCheck == 0 &&
          !(std::sqrt(backend.Read(&norms->first)) > target)) {
        return step;
      }
      const Length beta{M::Energy(norms), M::Energy(last_norms)};
      backend.ForEach(size, Redirect<T, Length, M>{beta, m, r, p});
    }
  }

 private:
  PaddedBuffer<Backend, T> p_;
  typename Backend::template Buffer<T> hp_;
  typename Backend::template Buffer<Sums> scalars_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CONJUGATE_GRADIENTS_HPP_
