// The CPU back end: OpenMP threads over vectorised kernels.
//
// Work is split statically, so the same input and number of threads always give
// the same bits.
#ifndef DENSEGCRF_CPU_BACKEND_HPP_
#define DENSEGCRF_CPU_BACKEND_HPP_

#include <functional>
#include <utility>

#include "densegcrf/backend.hpp"
#include "densegcrf/cpu/host_buffer.hpp"

namespace densegcrf {

// BLAS's ?gemv, with Fortran's arguments. The caller lends its own BLAS, so
// that the core never brings a second one into the process.
template <typename T>
using GemvFunction = void (*)(const char* transpose, const int* rows,
                              const int* columns, const T* alpha, const T* a,
                              const int* stride, const T* x, const int* x_step,
                              const T* beta, T* y, const int* y_step);

// "avx512", "avx2" or "baseline": the widest that the processor has, unless the
// environment variable DENSEGCRF_SIMD names a narrower one.
const char* InstructionSet();

// The threads that work on one image, and their scratch memory.
struct Team {
  int threads = 1;
  double* scratch = nullptr;
  Index scratch_per_thread = 0;

  double* ScratchOf(int thread) const {
    return scratch + thread * scratch_per_thread;
  }
};

template <typename T>
class CpuBackend {
 public:
  using Scalar = T;
  template <typename U>
  using Buffer = HostBuffer<U>;
  static constexpr bool kOnHost = true;
  // How many steps of conjugate gradients are worth one Read().
  static constexpr int kStepsPerCheck = 1;

  // Only conjugate gradients call gemv.
  explicit CpuBackend(GemvFunction<T> gemv) : gemv_(gemv) {}

  // Calls solve(backend, image) for each image; the operations below are for
  // use inside it. If `direct`, Factorize() has scratch memory, and images may
  // run at the same time.
  template <typename Function>
  void ForEachImage(const Shape& shape, bool direct, const Function& solve) {
    RunImages(shape, direct, std::cref(solve));
  }

  template <typename U>
  U Read(const U* value) const {
    return *value;
  }

  template <typename Function>
  void ForEach(Index count, Function function) const {
#pragma omp simd
    for (Index i = 0; i < count; ++i) function(i);
  }

  // *out = x'y, summed in double.
  template <typename U>
  void Dot(Index count, const U* x, const U* y, double* out) const;

  // y = alpha A x + beta y, or the same with A'.
  void Gemv(Matrix<T> a, bool transpose, T alpha, const T* x, T beta,
            T* y) const;

  // av = A v, at least as precisely as V, which is T or double. Only
  // fingerprints taken with the same V can be compared.
  template <typename V>
  void Project(Matrix<T> a, const V* v, double* av,
               Statistics* statistics) const;

  // x = (b - A'z) / lambda and residual = lambda (A x - z), in double, in one
  // pass over A. x is rounded to V only as it is stored.
  template <typename V>
  void Expand(Matrix<T> a, double lambda, const T* b, const double* z, V* x,
              double* residual, Statistics* statistics) const;

  // x -= A' step / lambda, for a step of this norm. The change is small, so it
  // may be summed in T.
  void Amend(Matrix<T> a, double lambda, const double* step, double norm,
             T* x) const;

  // Factorises M = AA' + lambda I, and does Project(a, b, ab) on the way.
  static Index FactorSize(int dimension);
  void Factorize(Matrix<T> a, double lambda, GramPrecision precision,
                 double* factor, const T* b, double* ab,
                 Statistics* statistics) const;

  // How far a rough M can be from the true one, relative to M, for a given
  // |A|_F^2 / lambda. Each step of refinement shrinks the error by this factor.
  double RoughError(int dimension, double stiffness) const;

  // z += M^-1 residual. That step takes the residual's place.
  void Correct(int dimension, const double* factor, double* residual, double* z,
               Statistics* statistics) const;

  // out = scale (w x' + z y'), which is rows x columns.
  void RankTwo(int rows, Index columns, double scale, const double* w,
               const T* x, const double* z, const T* y, T* out) const;

 protected:
  // The upper triangle of AA', and the sums of A's rows. They lie in scratch
  // memory, of which each thread needs GramScratch().
  static Index GramScratch(int rows);
  std::pair<const double*, const double*> SumGram(
      Matrix<T> a, GramPrecision precision) const;

  // Factorises lambda I plus the sum of the threads' upper triangles, given the
  // first thread's. Returns the trace, as in Statistics.
  double FactorizeSum(int dimension, double lambda, const double* first,
                      double* factor) const;

  Team team_;

 private:
  struct Scratch;

  void RunImages(const Shape& shape, bool direct,
                 const std::function<void(CpuBackend&, int)>& solve);
  Scratch ScratchOf(int thread, int dimension) const;
  template <typename Kernel>
  Statistics Sweep(Matrix<T> a, Index gram_size, double* sum,
                   const Kernel& kernel) const;

  GemvFunction<T> gemv_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_BACKEND_HPP_
