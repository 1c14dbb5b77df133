// cuBLAS's functions, by type.
#ifndef DENSEGCRF_CUDA_BLAS_CUH_
#define DENSEGCRF_CUDA_BLAS_CUH_

#include <cublas_v2.h>

#include "densegcrf/problem.hpp"

namespace densegcrf {

// Panels and partial Gram matrices each have about this many entries at most.
constexpr Index kScratchEntries = Index{1} << 21;

template <typename T>
struct Blas;
template <>
struct Blas<float> {
  static constexpr auto kGemv = cublasSgemv;
  static constexpr auto kGemms = cublasSgemmStridedBatched;
};
template <>
struct Blas<double> {
  static constexpr auto kGemv = cublasDgemv;
  static constexpr auto kGemms = cublasDgemmStridedBatched;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CUDA_BLAS_CUH_
