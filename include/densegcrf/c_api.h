/* The core's C interface, which Python loads with ctypes. One build thus serves
 * every Python version. Arrays are contiguous, and shaped as in
 * dense/solver.hpp and sparse/solver.hpp. `pairwise` is the dense model's
 * embeddings, or the sparse one's weights.
 *
 * libdensegcrf takes arrays in host memory, and libdensegcrf_cuda, with the
 * same functions, takes them in a GPU's.
 *
 * A function that returns int returns a densegcrf_error; after a failure,
 * densegcrf_last_error() has the message. Different solutions may be used from
 * different threads at once. */
#ifndef DENSEGCRF_C_API_H_
#define DENSEGCRF_C_API_H_

#include <stdint.h>

#define DENSEGCRF_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

enum densegcrf_error {
  DENSEGCRF_OK,
  DENSEGCRF_BAD_INPUT,
  DENSEGCRF_NOT_SOLVED,
  DENSEGCRF_OUT_OF_MEMORY
};

typedef struct {
  int64_t is_double;
  int64_t batch;
  int64_t dimension,
      size; /* Dense: D and N. Sparse: the weights' channels, and unused */
  int64_t method; /* Dense: 0 auto, 1 direct, 2 conjugate gradients */
  int64_t max_steps;
  double lambda, tolerance;
  void* gemv;     /* CPU: BLAS's sgemv or dgemv, for conjugate gradients only */
  int64_t device; /* CUDA: where the arrays are */
  void* stream;   /* CUDA: where both passes are queued */
  int64_t is_sparse; /* The rest is for the sparse model only */
  int64_t labels, height, width, neighbors, potts;
} densegcrf_problem;

typedef struct densegcrf_solution densegcrf_solution;

DENSEGCRF_EXPORT int densegcrf_solve(const densegcrf_problem* problem,
                                     const void* unary, const void* pairwise,
                                     void* x, densegcrf_solution** solution);

/* Either gradient may be null. */
DENSEGCRF_EXPORT int densegcrf_backward(densegcrf_solution* solution,
                                        const void* pairwise,
                                        const void* grad_x, void* grad_unary,
                                        void* grad_pairwise);

/* Writes each image's steps and residual in the forward pass: batch x 2. */
DENSEGCRF_EXPORT void densegcrf_report(const densegcrf_solution* solution,
                                       double* out);

DENSEGCRF_EXPORT void densegcrf_free(densegcrf_solution* solution);

/* The instruction set in use, or "cuda". */
DENSEGCRF_EXPORT int densegcrf_hardware(const char** name);

DENSEGCRF_EXPORT const char* densegcrf_last_error(void);

#ifdef __cplusplus
}
#endif

#endif /* DENSEGCRF_C_API_H_ */
