#include "densegcrf/c_api.h"

#include <climits>
#include <memory>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

#include "densegcrf/cpu_backend.hpp"
#include "densegcrf/dense_solver.hpp"

struct densegcrf_solution {
  virtual ~densegcrf_solution() = default;
  virtual void Forward(const densegcrf_problem& problem, const void* unary,
                       const void* embeddings, void* x) = 0;
  virtual void Backward(const void* embeddings, const void* grad_x,
                        void* grad_unary, void* grad_embeddings) = 0;
  virtual const std::vector<densegcrf::Summary>& summaries() const = 0;
};

namespace densegcrf {
namespace {

int Narrow(std::int64_t value, const char* name) {
  if (value < INT_MIN || value > INT_MAX) {
    throw std::invalid_argument(std::string(name) + " is beyond the limit of " +
                                std::to_string(INT_MAX) + ".");
  }
  return static_cast<int>(value);
}

template <typename Backend>
class Solution : public densegcrf_solution {
 public:
  using T = typename Backend::Scalar;

  template <typename... Arguments>
  explicit Solution(Arguments... arguments) : backend_(arguments...) {}

  void Forward(const densegcrf_problem& problem, const void* unary,
               const void* embeddings, void* x) override {
    Options options;
    options.lambda = problem.lambda;
    options.method = static_cast<Method>(problem.method);
    options.tolerance = problem.tolerance;
    options.max_steps = Narrow(problem.max_steps, "max_steps");
    shape_ = {Narrow(problem.batch, "the batch size"),
                      Narrow(problem.dimension, "D"), problem.size};
    solver_.Forward(backend_, options, shape_, static_cast<const T*>(unary),
                    static_cast<const T*>(embeddings), static_cast<T*>(x));
  }

  void Backward(const void* embeddings, const void* grad_x, void* grad_unary,
                void* grad_embeddings) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    solver_.Backward(backend_, shape_, static_cast<const T*>(embeddings),
                     static_cast<const T*>(grad_x), static_cast<T*>(grad_unary),
                     static_cast<T*>(grad_embeddings));
  }

  const std::vector<Summary>& summaries() const override {
    return solver_.summaries(Pass::kForward);
  }

 private:
  Backend backend_;
  Shape shape_;
  DenseSolver<Backend> solver_;
  std::mutex mutex_;
};

template <typename T>
std::unique_ptr<densegcrf_solution> NewSolution(
    const densegcrf_problem& problem) {
  return std::make_unique<Solution<CpuBackend<T>>>(
      reinterpret_cast<GemvFunction<T>>(problem.gemv));
}

thread_local std::string last_error;

// No exception may cross into C.
template <typename Function>
int Guarded(const Function& function) {
  try {
    function();
    return DENSEGCRF_OK;
  } catch (const std::invalid_argument& error) {
    last_error = error.what();
    return DENSEGCRF_BAD_INPUT;
  } catch (const std::bad_alloc&) {
    last_error = "the solver ran out of memory. Use a smaller batch or D.";
    return DENSEGCRF_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    last_error = error.what();
    return DENSEGCRF_NOT_SOLVED;
  }
}

}  // namespace
}  // namespace densegcrf

int densegcrf_solve(const densegcrf_problem* problem, const void* unary,
                    const void* embeddings, void* x,
                    densegcrf_solution** solution) {
  return densegcrf::Guarded([&] {
    auto made = problem->is_double ? densegcrf::NewSolution<double>(*problem)
                                   : densegcrf::NewSolution<float>(*problem);
    made->Forward(*problem, unary, embeddings, x);
    *solution = made.release();
  });
}

int densegcrf_backward(densegcrf_solution* solution, const void* embeddings,
                       const void* grad_x, void* grad_unary,
                       void* grad_embeddings) {
  return densegcrf::Guarded([&] {
    solution->Backward(embeddings, grad_x, grad_unary, grad_embeddings);
  });
}

void densegcrf_report(const densegcrf_solution* solution, double* out) {
  for (const densegcrf::Summary& summary : solution->summaries()) {
    *out++ = summary.steps;
    *out++ = summary.residual;
  }
}

void densegcrf_free(densegcrf_solution* solution) { delete solution; }

int densegcrf_instruction_set(const char** name) {
  return densegcrf::Guarded([&] { *name = densegcrf::InstructionSet(); });
}

const char* densegcrf_last_error() { return densegcrf::last_error.c_str(); }
