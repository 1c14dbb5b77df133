/* The core's C interface, which Python loads with ctypes. One build thus serves
 * every Python version. Arrays are contiguous, in host memory, and shaped as in
 * the solver.hpp of dense/, sparse/ and factored/. `pairwise` lists a model's
 * other inputs: the embeddings; the weights and the confidence; or the
 * features, the weight and the bias. The confidence and the bias may be null.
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
  DENSEGCRF_OUT_OF_MEMORY,
  DENSEGCRF_NON_FINITE_GRADIENT /* grad_x isn't finite, or a result overflows */
};

enum densegcrf_model { DENSEGCRF_DENSE, DENSEGCRF_SPARSE, DENSEGCRF_FACTORED };

typedef struct {
  int64_t model;
  int64_t is_double;
  int64_t batch, labels, height, width;
  int64_t dimension;        /* Dense and factored: D */
  int64_t channels;         /* Sparse: the weights'. Factored: the features' */
  int64_t neighbors, potts; /* Sparse */
  int64_t method;           /* Dense: 0 auto, 1 direct, 2 conjugate gradients */
  int64_t max_steps;
  double lambda, tolerance;
  double coupling; /* Dense and factored: what multiplies A'A */
  void* gemv; /* Dense: BLAS's sgemv or dgemv, for conjugate gradients only */
} densegcrf_problem;

typedef struct densegcrf_solution densegcrf_solution;

DENSEGCRF_EXPORT int densegcrf_solve(const densegcrf_problem* problem,
                                     const void* unary,
                                     const void* const* pairwise, void* x,
                                     densegcrf_solution** solution);

/* Any gradient may be null. */
DENSEGCRF_EXPORT int densegcrf_backward(densegcrf_solution* solution,
                                        const void* const* pairwise,
                                        const void* grad_x, void* grad_unary,
                                        void* const* grad_pairwise);

/* Writes each image's steps and residual in the forward pass: batch x 2. */
DENSEGCRF_EXPORT void densegcrf_report(const densegcrf_solution* solution,
                                       double* out);

DENSEGCRF_EXPORT void densegcrf_free(densegcrf_solution* solution);

/* The instruction set in use. */
DENSEGCRF_EXPORT int densegcrf_hardware(const char** name);

DENSEGCRF_EXPORT const char* densegcrf_last_error(void);

#ifdef __cplusplus
}
#endif

#endif /* DENSEGCRF_C_API_H_ */
