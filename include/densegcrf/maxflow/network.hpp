// The residual network of a graph and a flow.
#ifndef DENSEGCRF_MAXFLOW_NETWORK_HPP_
#define DENSEGCRF_MAXFLOW_NETWORK_HPP_

#include <cstdint>
#include <memory>
#include <vector>

#include "densegcrf/maxflow/c_api.h"

namespace densegcrf::maxflow {

// Fixed point. Sums are exact, so the cut doesn't depend on the starting flow.
using Amount = int64_t;

struct Arc {
  Amount residual;
  int32_t head;
  int32_t reverse;  // The same edge's other arc.
};

// The source and the sink are implicit: a node's excess is what it can still
// draw from the source or, if negative, send to the sink.
//
// The flow need not be conserved. Whatever a node gains or loses goes into its
// excess, which changes every cut's cost by the same constant (Kohli and Torr,
// 2005). Thus an old flow, clipped to the new capacities, is a valid start.
class Network {
 public:
  // Throws std::invalid_argument for a graph that c_api.h rules out.
  Network(const densegcrf_graph& graph, const Amount* flow);

  void ReadFlow(const densegcrf_graph& graph, Amount* flow) const;

  std::vector<Amount> excess;
  std::vector<int32_t> first;  // Node p's arcs are first[p] to first[p + 1].
  std::unique_ptr<Arc[]> arcs;

 private:
  std::vector<int32_t> forward_arcs_;
};

// Makes the flow maximal, and labels 1 the nodes that the source still reaches.
void MinimumCut(Network& network, uint8_t* labels);

}  // namespace densegcrf::maxflow

#endif  // DENSEGCRF_MAXFLOW_NETWORK_HPP_
