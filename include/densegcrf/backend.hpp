// The contract between the algorithms and the hardware that they run on.
//
// The solvers are templates over a back end; the headers in cpu/ document each
// operation. Every pointer that a back end takes is in its own memory, and its
// operations may run asynchronously, in order. Only Read() brings a value to
// the host, so the algorithms call it as rarely as they can.
#ifndef DENSEGCRF_BACKEND_HPP_
#define DENSEGCRF_BACKEND_HPP_

#include <cmath>

#include "densegcrf/problem.hpp"

// Marks the element-wise functors that a back end's ForEach() runs.
#ifdef __CUDACC__
#define DENSEGCRF_ELEMENTWISE __host__ __device__
#else
#define DENSEGCRF_ELEMENTWISE
#endif

// Instantiates a back end for data of type T and vectors of type V.
#define DENSEGCRF_INSTANTIATE_PASSES(Backend, T, V)                            \
  template void Backend<T>::Dot(Index, const V*, const V*, double*) const;     \
  template void Backend<T>::Project(Matrix<T>, const V*, double*, Statistics*) \
      const;                                                                   \
  template void Backend<T>::Expand(Matrix<T>, double, const T*, const double*, \
                                   V*, double*, Statistics*) const
#define DENSEGCRF_INSTANTIATE_BACKEND(Backend)           \
  DENSEGCRF_INSTANTIATE_PASSES(Backend, float, float);   \
  DENSEGCRF_INSTANTIATE_PASSES(Backend, float, double);  \
  DENSEGCRF_INSTANTIATE_PASSES(Backend, double, double); \
  template class Backend<float>;                         \
  template class Backend<double>
#define DENSEGCRF_INSTANTIATE_PULLS(Backend, T, V) \
  template void Backend<T>::Pulls(Blocks<T>, const V*, V*) const
#define DENSEGCRF_INSTANTIATE_SPARSE_BACKEND(Backend)   \
  DENSEGCRF_INSTANTIATE_PULLS(Backend, float, float);   \
  DENSEGCRF_INSTANTIATE_PULLS(Backend, float, double);  \
  DENSEGCRF_INSTANTIATE_PULLS(Backend, double, double); \
  template class Backend<float>;                        \
  template class Backend<double>

namespace densegcrf {

// A rough Gram matrix is the fastest that the hardware can give; it only has to
// be good enough to precondition. A precise one is summed in double.
enum class GramPrecision { kRough, kPrecise };

// A pseudo-random weighted sum of A's entries, which Project() takes on its way
// through A. It shows whether A is finite, and whether it is still the same.
struct Fingerprint {
  double sum = 0;
  double magnitude = 0;  // Of the terms; it sets the scale of rounding errors.

  bool Matches(const Fingerprint& other) const {
    return std::abs(sum - other.sum) <= 1e-12 * magnitude;
  }
};

// The scalars that operations leave for the host to judge a solve by.
struct Statistics {
  Fingerprint fingerprint;  // Project(), Factorize()
  double input_squared;     // Project(), Factorize(): |v|^2
  double trace;             // Factorize(): |A|_F^2, or NaN if Cholesky failed
  double x_squared;         // Expand()
  double step_energy;       // Correct(): dz' M dz
  double step_squared;      // Correct(): |dz|^2
  double z_squared;         // Correct()
};

// What one loop can sum.
struct Sums {
  double first, second, third;

  DENSEGCRF_ELEMENTWISE Sums operator+(const Sums& other) const {
    return {first + other.first, second + other.second, third + other.third};
  }
};

// What the first pass over A and the right-hand side says about them. The
// forward pass records A's fingerprint, and the backward pass compares it.
inline Status CheckInputs(const Statistics& statistics, Pass pass,
                          Fingerprint* recorded) {
  if (pass == Pass::kForward) {
    if (!std::isfinite(statistics.fingerprint.magnitude)) {
      return Status::kNonFinitePairwise;
    }
    *recorded = statistics.fingerprint;
  } else if (!recorded->Matches(statistics.fingerprint)) {
    return Status::kPairwiseChanged;
  }
  return std::isfinite(statistics.input_squared)
             ? Status::kConverged
             : Status::kNonFiniteRightHandSide;
}

// One image's system (A'A + lambda I) x = b, and where its solution goes.
template <typename T>
struct System {
  Matrix<T> a;
  double lambda;
  const T* b;
  T* x;
  double* z;  // A x, to full relative accuracy; the gradient is made from it.
};

// out = scale * in, converting the type.
template <typename In, typename Out>
struct ScaledCopy {
  double scale;
  const In* in;
  Out* out;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    out[i] = static_cast<Out>(scale * in[i]);
  }
};

// sum += scale * in.
template <typename T>
struct Accumulate {
  double scale;
  const T* in;
  double* sum;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    sum[i] += scale * in[i];
  }
};

// residual = lambda (residual - z).
struct ScaledDifference {
  double lambda;
  const double* z;
  double* residual;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    residual[i] = lambda * (residual[i] - z[i]);
  }
};

template <typename T>
struct Zero {
  T* out;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const { out[i] = 0; }
};

// A vector between two margins of zeros, so that a stencil may read past it.
template <typename Backend, typename T>
class PaddedBuffer {
 public:
  void Reserve(Index size, Index margin) {
    buffer_.Reserve(size + 2 * margin);
    margin_ = margin;
  }

  // Puts the margins around the first `size` entries.
  T* Take(Backend& backend, Index size) {
    if (margin_ > 0) {
      backend.ForEach(margin_, Zero<T>{buffer_.data()});
      backend.ForEach(margin_, Zero<T>{data() + size});
    }
    return data();
  }

  T* data() const { return buffer_.data() + margin_; }

 private:
  typename Backend::template Buffer<T> buffer_;
  Index margin_ = 0;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_BACKEND_HPP_
