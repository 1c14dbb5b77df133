/* The C interface to the sharpening of masks; docs/refine.md has the method.
 * It keeps no state, so any number of threads may call it at once. */
#ifndef DENSEGCRF_REFINE_C_API_H_
#define DENSEGCRF_REFINE_C_API_H_

#include <stdint.h>

#include "densegcrf/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `count` samples along one side of the photo, the i-th of which is centred on
 * pixel first + i * step. Each one's cell must overlap the photo. */
typedef struct {
  int64_t count;
  double first, step;
} densegcrf_axis;

/* Finite log-probabilities, labels x rows x columns. */
typedef struct {
  const float* values;
  densegcrf_axis rows, columns;
} densegcrf_scores;

typedef struct {
  int64_t labels, height, width;
  const uint8_t* photo; /* height x width x 3 */
  /* The scores at the size of the detail that they can be trusted with. */
  densegcrf_scores cells;
  /* The same on a finer grid, unless its values are null. */
  densegcrf_scores fine;
  double smoothing, colour, sharpening, detail;
} densegcrf_refinement;

/* Writes each label's probabilities to its plane, of height x width. The result
 * doesn't depend on the number of threads.
 *
 * Returns a densegcrf_error, and leaves densegcrf_last_error() as it was. The
 * input is bad if a size is below 1 or a side above 2^24. */
DENSEGCRF_EXPORT int densegcrf_refine(const densegcrf_refinement* problem,
                                      float* const* planes);

#ifdef __cplusplus
}
#endif

#endif /* DENSEGCRF_REFINE_C_API_H_ */
