// Compares the CUDA back ends with a reference in extended precision.
// `make gpu-check` runs this on a GPU, and `make test` on the host stand-in.
// With --quick it leaves out the paper's size, and most of the sparse cases.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

#include "../../src/densegcrf/solution.hpp"
#include "dense_reference.hpp"
#include "densegcrf/cuda/factored_backend.cuh"
#include "densegcrf/cuda/sparse_backend.cuh"
#include "factored_checks.hpp"
#include "harness.hpp"
#include "sparse_checks.hpp"

namespace {

enum { kDirect = 1, kCg = 2 };

template <typename T>
struct Case : Trial<T> {
  // Rows fall off over three decades, and each is mixed with the one before.
  Case(int method, int batch, int d, int n, double stiffness)
      : Trial<T>(batch, n, 1L * d * n, d) {
    this->problem.method = method;
    this->problem.dimension = d;
    this->problem.width = n;
    Array<T>& a = this->a;
    for (std::size_t i = 0; i < a.host.size(); ++i) {
      const int row = static_cast<int>(i / n % d);
      const double scale =
          std::sqrt(stiffness * kLambda / n) * std::pow(1e-3, 1.0 * row / d);
      a.host[i] = static_cast<T>(scale * this->normal(this->random) / 4 +
                                 (row ? 0.9 * a.host[i - n] : 0));
    }
  }
};

template <typename T>
void Compare(int method, int batch, int d, int n, double stiffness) {
  Case<T> test(method, batch, d, n, stiffness);
  if (test.Forward() || test.Backward())
    return Report(false, densegcrf_last_error());
  Wide x, db, da;
  for (int image = 0; image < batch; ++image) {
    AppendReference(d, n, &test.a.host[1L * image * d * n],
                    &test.b.host[image * n], &test.g.host[image * n], &x, &db,
                    &da);
  }
  const double errors[] = {test.x.ErrorFrom(x), test.db.ErrorFrom(db),
                           test.da.ErrorFrom(da)};
  const double bound = sizeof(T) == 4 ? 1e-5 : 1e-9;
  // Refinement would mend a slightly wrong factor, but only with more steps.
  std::vector<double> report(2 * batch);
  densegcrf_report(test.solution, report.data());
  const bool precise = sizeof(T) == 8 || stiffness >= 1e8;
  const bool quick = method == kCg || report[0] <= (precise ? 1 : 4);
  char line[200];
  std::snprintf(line, sizeof line,
                "%s float%zu n=%d D=%d N=%d stiffness~%.0e: %.0f steps, x "
                "%.1e, dB %.1e, dA %.1e",
                method == kCg ? "CG" : "direct", 8 * sizeof(T), batch, d, n,
                stiffness, report[0], errors[0], errors[1], errors[2]);
  Report(quick && errors[0] <= bound && errors[1] <= bound &&
             errors[2] <= 10 * bound,
         line);
}

void CheckErrors(int method) {
  Case<float> test(method, 2, 5, 300, 100);
  CheckBadInputs(test, "embeddings");
  Case<float> hard(method, 1, 40, 9, 1e18);
  hard.problem.max_steps = 3;
  ExpectError(hard.Forward(),
              method == kCg ? "did not converge" : "ill-conditioned");
}

template <typename T>
densegcrf_solution* NewSolution(std::int64_t model) {
  using namespace densegcrf;
  if (model == DENSEGCRF_SPARSE)
    return new Solution<SparseSolver, CudaSparseBackend<T>>(handle);
  if (model == DENSEGCRF_FACTORED)
    return new Solution<FactoredSolver, CudaFactoredBackend<T>>(handle);
  return new Solution<DenseSolver, CudaBackend<T>>(handle);
}

}  // namespace

// In this program, the C interface takes arrays on the GPU.
namespace densegcrf {

densegcrf_solution* AcquireSolution(const densegcrf_problem& problem) {
  return problem.is_double ? NewSolution<double>(problem.model)
                           : NewSolution<float>(problem.model);
}
void ReleaseSolution(densegcrf_solution* solution) noexcept { delete solution; }
const char* HardwareName() { return "cuda"; }

}  // namespace densegcrf

int main(int count, char** arguments) try {
  Check(cudaStreamCreate(&stream));
  Check(cublasCreate(&handle));
  Check(cublasSetStream(handle, stream));
  for (const int method : {kDirect, kCg}) {
    Compare<float>(method, 1, 1, 1, 10);
    Compare<float>(method, 3, 7, 105, 1e2);
    Compare<float>(method, 2, 70, 18, 1e3);
    Compare<float>(method, 1, 37, 5003, 1e4);
    Compare<double>(method, 2, 33, 779, 1e2);
    CheckErrors(method);
  }
  Compare<float>(kDirect, 1, 260, 700, 1e4);
  Compare<float>(kDirect, 2, 65, 1031, 1e8);
  Compare<float>(kDirect, 1, 9, 250007, 1e8);  // Several panels in double.
  const bool full = count < 2 || std::strcmp(arguments[1], "--quick") != 0;
  CheckSparse(full);
  CheckFactored(full);
  if (full) {
    Compare<float>(kCg, 1, 128, 21 * 41 * 41, 1e4);
    for (const double stiffness : {1e2, 1e4, 1e6, 1e8}) {
      Compare<float>(kDirect, 1, 128, 21 * 41 * 41, stiffness);
    }
  }
  Check(cublasDestroy(handle));
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
