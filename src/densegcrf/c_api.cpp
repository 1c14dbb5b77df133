#include "densegcrf/c_api.h"

#include <memory>
#include <new>
#include <stdexcept>
#include <string>

#include "solution.hpp"

namespace densegcrf {
namespace {

thread_local std::string last_error;

// No exception may cross into C.
template <typename Function>
int Guarded(const Function& function) {
  try {
    function();
    return DENSEGCRF_OK;
  } catch (const NonFiniteGradient& error) {
    last_error = error.what();
    return DENSEGCRF_NON_FINITE_GRADIENT;
  } catch (const std::invalid_argument& error) {
    last_error = error.what();
    return DENSEGCRF_BAD_INPUT;
  } catch (const std::bad_alloc&) {
    last_error =
        "the solver ran out of memory. Use a smaller batch, image or D.";
    return DENSEGCRF_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    last_error = error.what();
    return DENSEGCRF_NOT_SOLVED;
  }
}

}  // namespace
}  // namespace densegcrf

int densegcrf_solve(const densegcrf_problem* problem, const void* unary,
                    const void* const* pairwise, void* x,
                    densegcrf_solution** solution) {
  return densegcrf::Guarded([&] {
    std::unique_ptr<densegcrf_solution, decltype(&densegcrf_free)> made(
        densegcrf::AcquireSolution(*problem), densegcrf_free);
    made->Forward(*problem, unary, pairwise, x);
    *solution = made.release();
  });
}

int densegcrf_backward(densegcrf_solution* solution,
                       const void* const* pairwise, const void* grad_x,
                       void* grad_unary, void* const* grad_pairwise) {
  return densegcrf::Guarded(
      [&] { solution->Backward(pairwise, grad_x, grad_unary, grad_pairwise); });
}

void densegcrf_report(const densegcrf_solution* solution, double* out) {
  for (const densegcrf::Summary& summary : solution->summaries()) {
    *out++ = summary.steps;
    *out++ = summary.residual;
  }
}

void densegcrf_free(densegcrf_solution* solution) {
  if (solution) densegcrf::ReleaseSolution(solution);
}

int densegcrf_hardware(const char** name) {
  return densegcrf::Guarded([&] { *name = densegcrf::HardwareName(); });
}

const char* densegcrf_last_error() { return densegcrf::last_error.c_str(); }
