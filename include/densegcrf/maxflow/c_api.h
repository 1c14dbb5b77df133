/* The C interface to minimum cuts. It keeps no state, so any number of threads
 * may call it at once. */
#ifndef DENSEGCRF_MAXFLOW_C_API_H_
#define DENSEGCRF_MAXFLOW_C_API_H_

#include <stdint.h>

#include "densegcrf/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The cost of labels x in {0, 1}: unary[p] for each p with x[p] = 1, plus
 * forward[e] for each edge with x[tails[e]] = 1 and x[heads[e]] = 0, plus
 * backward[e] for each edge with the opposite labels. */
typedef struct {
  int64_t nodes, edges;
  const int32_t *tails, *heads;
  const double *unary, *forward, *backward;
} densegcrf_graph;

/* Rounds each cost to a multiple of 2^-32, and writes the labels of least cost;
 * of several, those with the fewest ones.
 *
 * `flow` has a value for each edge, in the same units. Any values may come in,
 * and a maximum flow goes out. The closer the two, the less work is done.
 *
 * Returns a densegcrf_error, and leaves densegcrf_last_error() as it was. The
 * input is bad if an edge's end isn't a node, an edge's cost is negative, or
 * the magnitudes of the costs at one node don't sum to less than 2^29. */
DENSEGCRF_EXPORT int densegcrf_min_cut(const densegcrf_graph* graph,
                                       int64_t* flow, uint8_t* labels);

#ifdef __cplusplus
}
#endif

#endif /* DENSEGCRF_MAXFLOW_C_API_H_ */
