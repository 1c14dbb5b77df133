// The CUDA back end of the sparse solver. cpu/sparse_backend.hpp says what each
// operation computes, and cuda/backend.cuh how work is queued.
#ifndef DENSEGCRF_CUDA_SPARSE_BACKEND_CUH_
#define DENSEGCRF_CUDA_SPARSE_BACKEND_CUH_

#include "densegcrf/backend.hpp"
#include "densegcrf/cuda/support.cuh"
#include "densegcrf/sparse/laplacian.hpp"
#include "densegcrf/sparse/problem.hpp"

namespace densegcrf {

// out[block] = the block's share of the sums.
template <typename V, typename Function>
__global__ void SumsKernel(Index count, Function function, Sums* out) {
  V first = 0, second = 0, third = 0;
  ForOwnItems(count, [&](Index i) { function(i, first, second, third); });
  const Sums sums = BlockSum(Sums{1.0 * first, 1.0 * second, 1.0 * third});
  if (threadIdx.x == 0) out[blockIdx.x] = sums;
}

struct AddPartialSums {
  const Sums* parts;
  __device__ void operator()(Index i, double& first, double& second,
                             double& third) const {
    first += parts[i].first;
    second += parts[i].second;
    third += parts[i].third;
  }
};

template <typename T>
class CudaSparseBackend : public CudaQueue {
 public:
  using Scalar = T;
  using LaplacianSolver = DiagonalSolver<CudaSparseBackend, T>;
  using CudaQueue::CudaQueue;

  int Prepare(const SparseShape&) {
    FindStream();
    partial_sums_.Reserve(kMaxParts);
    return 1;
  }

  template <typename Function>
  void ForEachTask(Index count, const Function& run) {
    for (Index task = 0; task < count; ++task) run(*this, 0, task);
  }

  template <typename V, typename Function>
  void Sum(Index count, const Function& function, Sums* out) const {
    const unsigned parts = BlocksFor(count, kMaxParts);
    Sums* partials = parts == 1 ? out : partial_sums_.data();
    Launch(SumsKernel<V, Function>, parts, stream_, count, function, partials);
    if (parts == 1) return;
    Launch(SumsKernel<double, AddPartialSums>, 1, stream_, parts, {partials},
           out);
  }

  void Degrees(Blocks<T> blocks, T* out) const;
  template <typename V>
  void Pulls(Blocks<T> blocks, const V* x, V* out) const;
  void Slopes(Blocks<T> blocks, const double* x, const double* g, T* out) const;

 private:
  static constexpr Index kMaxParts = 1024;

  Buffer<Sums> partial_sums_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CUDA_SPARSE_BACKEND_CUH_
