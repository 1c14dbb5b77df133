// The CUDA back end: cuBLAS, and small kernels where it has no answer, which is
// wherever float data must be summed in double. cpu/backend.hpp says what each
// operation computes.
//
// Work is queued on the handle's stream, and only Read() waits for it. The
// handle must be in its default host pointer mode, and is never changed. No sum
// uses atomics, so the same input always gives the same bits.
#ifndef DENSEGCRF_CUDA_BACKEND_CUH_
#define DENSEGCRF_CUDA_BACKEND_CUH_

#include "densegcrf/backend.hpp"
#include "densegcrf/cuda/support.cuh"

namespace densegcrf {

template <typename T>
class CudaBackend : public CudaQueue {
 public:
  using Scalar = T;

  using CudaQueue::CudaQueue;

  template <typename Function>
  void ForEachImage(const Shape& shape, bool, const Function& solve) {
    Prepare(shape);
    for (int image = 0; image < shape.batch; ++image) solve(*this, image);
  }

  template <typename U>
  void Dot(Index count, const U* x, const U* y, double* out) const;
  void Gemv(Matrix<T> a, bool transpose, T alpha, const T* x, T beta,
            T* y) const;
  template <typename V>
  void Project(Matrix<T> a, const V* v, double* av,
               Statistics* statistics) const;
  template <typename V>
  void Expand(Matrix<T> a, double lambda, const T* b, const double* z, V* x,
              double* residual, Statistics* statistics) const;
  void Amend(Matrix<T> a, double lambda, const double* step, double norm,
             T* x) const;
  static Index FactorSize(int dimension) {
    return Index{dimension} * dimension;
  }
  void Factorize(Matrix<T> a, double lambda, GramPrecision precision,
                 double* factor, const T* b, double* ab,
                 Statistics* statistics);
  double RoughError(int dimension, double stiffness) const;
  void Correct(int dimension, const double* factor, double* residual, double* z,
               Statistics* statistics) const;
  void RankTwo(int rows, Index columns, double scale, const double* w,
               const T* x, const double* z, const T* y, T* out) const;

 protected:
  void Prepare(const Shape& shape);
  // gram (+)= A B', where B is shaped like A.
  template <typename U>
  void AddProducts(Matrix<U> a, const U* b, bool first, double* gram);
  // Factorises gram + lambda I in place. The trace is as in Statistics.
  void FactorizeGram(int size, double lambda, double* gram,
                     double* trace) const;

  Buffer<double> wide_x_;

 private:
  template <bool kFingerprint, typename V>
  void MultiplyRows(Matrix<T> a, const V* v, double* av,
                    Fingerprint* fingerprint) const;
  void Cholesky(int size, double* m, double* trace) const;

  Buffer<double> partial_sums_, partial_grams_, panel_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CUDA_BACKEND_CUH_
