// The CPU back end of the sparse solver.
//
// Threads either take whole tasks, or split each operation in a fixed way. So
// the same input and number of threads always give the same bits.
#ifndef DENSEGCRF_CPU_SPARSE_BACKEND_HPP_
#define DENSEGCRF_CPU_SPARSE_BACKEND_HPP_

#include <algorithm>
#include <functional>

#include "densegcrf/backend.hpp"
#include "densegcrf/cpu/huge_pages.hpp"
#include "densegcrf/cpu/multigrid.hpp"
#include "densegcrf/sparse/problem.hpp"

namespace densegcrf {

// Calls function(i, sums...) over a range, as one vectorised loop for each
// block. The blocks are summed in double, which keeps sums in float accurate.
#define DENSEGCRF_DEFINE_LOOP(Name, ...)                                      \
  template <typename V, typename Function>                                    \
  __attribute__((flatten, __VA_ARGS__)) Sums Name(Index begin, Index end,     \
                                                  Function function) {        \
    Sums sums{};                                                              \
    for (; begin < end; begin += 4096) {                                      \
      const Index stop = std::min(end, begin + 4096);                         \
      V first = 0, second = 0, third = 0;                                     \
      _Pragma("omp simd reduction(+ : first, second, third)") for (Index i =  \
                                                                       begin; \
                                                                   i < stop;  \
                                                                   ++i) {     \
        function(i, first, second, third);                                    \
      }                                                                       \
      sums = sums + Sums{1.0 * first, 1.0 * second, 1.0 * third};             \
    }                                                                         \
    return sums;                                                              \
  }
DENSEGCRF_DEFINE_LOOP(BaselineLoop, noinline)
#ifdef __x86_64__
DENSEGCRF_DEFINE_LOOP(Avx2Loop, noinline, target("avx2,fma"))
#endif
#undef DENSEGCRF_DEFINE_LOOP

template <typename T>
class CpuSparseBackend {
 public:
  using Scalar = T;
  template <typename U>
  using Buffer = HugeBuffer<U>;
  using LaplacianSolver = Multigrid<T>;
  static constexpr bool kOnHost = true;
  static constexpr int kStepsPerCheck = 1;

  // Comes before the other operations. Returns the number of workers.
  int Prepare(const SparseShape& shape);

  // Calls run(backend, worker, task) for each task, starting them in order. No
  // worker has two at once. The operations below are for use inside `run`.
  // If tasks throw, the first one's exception is thrown once all have ended.
  template <typename Function>
  void ForEachTask(Index count, const Function& run) {
    RunTasks(count, std::cref(run));
  }

  template <typename U>
  U Read(const U* value) const {
    return *value;
  }

  // Calls function(i) for each i. A count below 1 does nothing.
  template <typename Function>
  void ForEach(Index count, Function function) const {
    Sums unused;
    Sum<T>(count, [function](Index i, T&, T&, T&) { function(i); }, &unused);
  }

  // Calls function(i, first, second, third), which adds to those sums of type
  // V, for each i. Partial sums are added up in double.
  template <typename V, typename Function>
  void Sum(Index count, const Function& function, Sums* out) const {
    const auto loop = [&](Index begin, Index end) {
#ifdef __x86_64__
      if (avx2_) return Avx2Loop<V>(begin, end, function);
#endif
      return BaselineLoop<V>(begin, end, function);
    };
    *out = threads_ == 1 ? loop(0, count) : ShareLoop(count, std::cref(loop));
  }

  // out = each row's sum of |w|.
  void Degrees(Blocks<T> blocks, T* out) const;

  // out = each row's sum of Pull(), in V, which is T or double.
  template <typename V>
  void Pulls(Blocks<T> blocks, const V* x, V* out) const;

  // out = -Slope() for each weight, or zero where it has no edge.
  void Slopes(Blocks<T> blocks, const double* x, const double* g, T* out) const;

 private:
  void RunTasks(Index count,
                const std::function<void(CpuSparseBackend&, int, Index)>& run);
  Sums ShareLoop(Index count,
                 const std::function<Sums(Index, Index)>& loop) const;
  template <typename Kernel>
  void ForEachRun(Blocks<T> blocks, int thread, const Kernel& kernel) const;
  template <typename V, typename Kernel>
  void SumRows(Blocks<T> blocks, V* out, const Kernel& kernel) const;

  bool avx2_ = false;
  int workers_ = 1;  // Or threads_ is 1.
  int threads_ = 1;
  const T* inside_ = nullptr;  // For each direction and pixel: has it an edge?
  double* scratch_ = nullptr;
  Index scratch_per_thread_ = 0;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_SPARSE_BACKEND_HPP_
