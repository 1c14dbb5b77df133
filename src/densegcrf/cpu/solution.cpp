// The C interface's solutions, for arrays in host memory.
#include "../solution.hpp"

#include <atomic>

#include "densegcrf/cpu/backend.hpp"
#include "densegcrf/cpu/sparse_backend.hpp"

namespace densegcrf {
namespace {

// Faulting in a sparse solver's memory can take as long as its solve. So the
// last one of each type that was freed waits for the next solve, unless it has
// had more scores than this.
constexpr double kMaxSpareScores = 1 << 21;
std::atomic<densegcrf_solution*> spares[2];

template <typename T>
densegcrf_solution* NewSolution(const densegcrf_problem& problem) {
  if (problem.is_sparse) return new Solution<SparseSolver, CpuSparseBackend<T>>;
  return new Solution<DenseSolver, CpuBackend<T>>(
      reinterpret_cast<GemvFunction<T>>(problem.gemv));
}

}  // namespace

densegcrf_solution* AcquireSolution(const densegcrf_problem& problem) {
  const double scores =
      1.0 * problem.batch * problem.labels * problem.height * problem.width;
  std::atomic<densegcrf_solution*>* spare =
      problem.is_sparse && scores <= kMaxSpareScores
          ? &spares[problem.is_double != 0]
          : nullptr;
  densegcrf_solution* solution = spare ? spare->exchange(nullptr) : nullptr;
  if (!solution) {
    solution = problem.is_double ? NewSolution<double>(problem)
                                 : NewSolution<float>(problem);
  }
  solution->spare = spare;
  return solution;
}

void ReleaseSolution(densegcrf_solution* solution) noexcept {
  delete (solution->spare ? solution->spare->exchange(solution) : solution);
}

const char* HardwareName() { return InstructionSet(); }

}  // namespace densegcrf
