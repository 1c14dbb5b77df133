// The C interface's solutions, for arrays in host memory.
#include "../solution.hpp"

#include "densegcrf/cpu_backend.hpp"

namespace densegcrf {
namespace {

template <typename T>
densegcrf_solution* NewSolution(void* gemv) {
  return new Solution<CpuBackend<T>>(reinterpret_cast<GemvFunction<T>>(gemv));
}

}  // namespace

densegcrf_solution* AcquireSolution(const densegcrf_problem& problem) {
  return problem.is_double ? NewSolution<double>(problem.gemv)
                           : NewSolution<float>(problem.gemv);
}

void ReleaseSolution(densegcrf_solution* solution) noexcept { delete solution; }

const char* HardwareName() { return InstructionSet(); }

}  // namespace densegcrf
