// The CUDA back end for factored embeddings: cuBLAS products on panels of F.
// cpu/factored_backend.hpp says what each operation computes.
#ifndef DENSEGCRF_CUDA_FACTORED_BACKEND_CUH_
#define DENSEGCRF_CUDA_FACTORED_BACKEND_CUH_

#include "densegcrf/cuda/backend.cuh"
#include "densegcrf/factored/problem.hpp"

namespace densegcrf {

template <typename T>
class CudaFactoredBackend : public CudaBackend<T> {
 public:
  using CudaBackend<T>::CudaBackend;

  void PackWeights(const FactoredShape& shape, const T* weight, const T* bias,
                   T* packed, double* squares);
  void Multiply(int depth, int rows, Index columns, const T* left,
                const T* right, bool accumulate, T* out) const;

  template <typename Function>
  void ForEachImage(const FactoredShape& shape, const Function& solve) {
    Prepare(shape);
    for (int image = 0; image < shape.batch; ++image) solve(*this, image);
  }

  void Gather(const Factors<T>& a, GramPrecision precision, const T* v,
              double* y, double* squares, Statistics* statistics);
  void Scatter(const Factors<T>& a, GramPrecision precision, double lambda,
               const T* b, const double* u, T* x, double* y, double* x_squared);
  void Weigh(Matrix<T> w, const double* y, double* out) const;
  void Unweigh(Matrix<T> w, const double* z, double* u) const;
  void FactorizeFactors(const Factors<T>& a, double lambda, Route route,
                        GramPrecision precision, double* factor, double* trace);
  void MixScores(const FactoredShape& shape, const T* mix, const T* first,
                 const T* second, T* out) const;

 private:
  void Prepare(const FactoredShape& shape);
  template <typename V, typename Visit>
  void ForEachPanel(const Factors<T>& a, Index tallest, const Visit& visit);
  template <typename V>
  void SumGram(const Factors<T>& a, Route route, double* gram);

  // The last three hold doubles, or T.
  DeviceBuffer<Statistics> unused_;
  DeviceBuffer<double> feature_gram_, features_, weights_, products_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CUDA_FACTORED_BACKEND_CUH_
