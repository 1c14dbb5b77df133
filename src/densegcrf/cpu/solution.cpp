// The C interface's solutions, for arrays in host memory.
#include "../solution.hpp"

#include "densegcrf/cpu_backend.hpp"
#include "densegcrf/cpu_sparse_backend.hpp"

namespace densegcrf {
namespace {

template <typename T>
densegcrf_solution* NewSolution(const densegcrf_problem& problem) {
  if (problem.is_sparse) return new Solution<SparseSolver, CpuSparseBackend<T>>;
  return new Solution<DenseSolver, CpuBackend<T>>(
      reinterpret_cast<GemvFunction<T>>(problem.gemv));
}

}  // namespace

densegcrf_solution* AcquireSolution(const densegcrf_problem& problem) {
  return problem.is_double ? NewSolution<double>(problem)
                           : NewSolution<float>(problem);
}

void ReleaseSolution(densegcrf_solution* solution) noexcept { delete solution; }

const char* HardwareName() { return InstructionSet(); }

}  // namespace densegcrf
