// The C interface's solutions, for arrays in host memory.
#include "../solution.hpp"

#include <atomic>

#include "densegcrf/cpu/backend.hpp"
#include "densegcrf/cpu/factored_backend.hpp"
#include "densegcrf/cpu/sparse_backend.hpp"

namespace densegcrf {
namespace {

// Faulting in a sparse or factored solver's memory can take as long as its
// solve. So the last one of each kind that was freed waits for the next solve,
// unless it has had more scores and weights than this.
constexpr double kMaxSpareEntries[] = {0, 1 << 21, 1 << 23};  // By model.
std::atomic<densegcrf_solution*> spares[3][2];

template <typename T>
densegcrf_solution* NewSolution(const densegcrf_problem& problem) {
  if (problem.model == DENSEGCRF_SPARSE) {
    return new Solution<SparseSolver, CpuSparseBackend<T>>;
  }
  if (problem.model == DENSEGCRF_FACTORED) {
    return new Solution<FactoredSolver, CpuFactoredBackend<T>>;
  }
  return new Solution<DenseSolver, CpuBackend<T>>(
      reinterpret_cast<GemvFunction<T>>(problem.gemv));
}

}  // namespace

densegcrf_solution* AcquireSolution(const densegcrf_problem& problem) {
  const double entries =
      problem.labels * (1.0 * problem.batch * problem.height * problem.width +
                        1.0 * problem.dimension * problem.channels);
  std::atomic<densegcrf_solution*>* spare =
      entries < kMaxSpareEntries[problem.model]
          ? &spares[problem.model][problem.is_double != 0]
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
