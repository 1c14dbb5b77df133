// What a handle of the C interface points to.
#ifndef DENSEGCRF_SOLUTION_HPP_
#define DENSEGCRF_SOLUTION_HPP_

#include <atomic>
#include <climits>
#include <mutex>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "densegcrf/c_api.h"
#include "densegcrf/dense/solver.hpp"
#include "densegcrf/factored/solver.hpp"
#include "densegcrf/sparse/solver.hpp"

struct densegcrf_solution {
  virtual ~densegcrf_solution() = default;
  virtual void Forward(const densegcrf_problem& problem, const void* unary,
                       const void* const* pairwise, void* x) = 0;
  virtual void Backward(const void* const* pairwise, const void* grad_x,
                        void* grad_unary, void* const* grad_pairwise) = 0;
  virtual const std::vector<densegcrf::Summary>& summaries() const = 0;

  // Where it waits for reuse once it is freed, if anywhere.
  std::atomic<densegcrf_solution*>* spare = nullptr;
};

namespace densegcrf {

// cpu/solution.cpp defines these, and the GPU's test program has its own.
densegcrf_solution* AcquireSolution(const densegcrf_problem& problem);
void ReleaseSolution(densegcrf_solution* solution) noexcept;
const char* HardwareName();

inline int Narrow(std::int64_t value, const char* name) {
  if (value < INT_MIN || value > INT_MAX) {
    throw std::invalid_argument(std::string(name) + " is beyond the limit of " +
                                std::to_string(INT_MAX) + ".");
  }
  return static_cast<int>(value);
}

inline void ReadShape(const densegcrf_problem& problem, Shape* shape) {
  *shape = {Narrow(problem.batch, "the batch size"),
            Narrow(problem.dimension, "D"),
            problem.labels * problem.height * problem.width};
}

inline void ReadShape(const densegcrf_problem& problem, FactoredShape* shape) {
  *shape = {Narrow(problem.batch, "the batch size"),
            Narrow(problem.channels, "C"), Narrow(problem.dimension, "D"),
            Narrow(problem.labels, "L"), problem.height * problem.width};
}

inline void ReadShape(const densegcrf_problem& problem, SparseShape* shape) {
  *shape = {Narrow(problem.batch, "the batch size"),
            Narrow(problem.labels, "L"),
            Narrow(problem.height, "H"),
            Narrow(problem.width, "W"),
            Narrow(problem.neighbors, "neighbors"),
            problem.potts != 0};
}

template <template <typename> class Solver, typename Backend>
class Solution : public densegcrf_solution {
 public:
  using T = typename Backend::Scalar;

  template <typename... Arguments>
  explicit Solution(Arguments... arguments) : backend_(arguments...) {}

  void Forward(const densegcrf_problem& problem, const void* unary,
               const void* const* pairwise, void* x) override {
    Options options;
    options.lambda = problem.lambda;
    options.coupling = problem.coupling;
    options.method = static_cast<Method>(problem.method);
    options.tolerance = problem.tolerance;
    options.max_steps = Narrow(problem.max_steps, "max_steps");
    ReadShape(problem, &shape_);
    const auto run = [&](auto... rest) {
      solver_.Forward(backend_, options, shape_, static_cast<const T*>(unary),
                      Typed<const T>(pairwise), static_cast<T*>(x), rest...);
    };
    if constexpr (kSparse) {
      shape_.confident = pairwise[1] != nullptr;
      Validate(shape_, problem.channels);
      run(static_cast<const T*>(pairwise[1]));
    } else {
      run();
    }
  }

  void Backward(const void* const* pairwise, const void* grad_x,
                void* grad_unary, void* const* grad_pairwise) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto run = [&](auto... rest) {
      solver_.Backward(backend_, shape_, static_cast<const T*>(pairwise[0]),
                       static_cast<const T*>(grad_x),
                       static_cast<T*>(grad_unary), Typed<T>(grad_pairwise),
                       rest...);
    };
    if constexpr (kFactored) {
      run(/*accumulate=*/false);
    } else if constexpr (kSparse) {
      run(shape_.confident ? static_cast<T*>(grad_pairwise[1]) : nullptr);
    } else {
      run();
    }
  }

  const std::vector<Summary>& summaries() const override {
    return solver_.summaries(Pass::kForward);
  }

 private:
  using ShapeType = typename Solver<Backend>::ShapeType;
  static constexpr bool kFactored = std::is_same_v<ShapeType, FactoredShape>;
  static constexpr bool kSparse = std::is_same_v<ShapeType, SparseShape>;

  // A list of arrays, as the solver takes it.
  template <typename U, typename Pointer>
  static auto Typed(const Pointer* arrays) {
    if constexpr (kFactored) {
      return Convolution<U>{static_cast<U*>(arrays[0]),
                            static_cast<U*>(arrays[1]),
                            static_cast<U*>(arrays[2])};
    } else {
      return static_cast<U*>(arrays[0]);
    }
  }

  Backend backend_;
  ShapeType shape_;
  Solver<Backend> solver_;
  std::mutex mutex_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_SOLUTION_HPP_
