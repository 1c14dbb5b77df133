#include "densegcrf/maxflow/c_api.h"

#include <new>
#include <stdexcept>

#include "densegcrf/maxflow/network.hpp"

int densegcrf_min_cut(const densegcrf_graph* graph, int64_t* flow,
                      uint8_t* labels) {
  try {
    densegcrf::maxflow::Network network(*graph, flow);
    densegcrf::maxflow::MinimumCut(network, labels);
    network.ReadFlow(*graph, flow);
    return DENSEGCRF_OK;
  } catch (const std::invalid_argument&) {
    return DENSEGCRF_BAD_INPUT;
  } catch (const std::bad_alloc&) {
    return DENSEGCRF_OUT_OF_MEMORY;
  }
}
