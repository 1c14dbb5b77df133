# Minimum cuts, for cut-outs. Only Python's library has them; the plugin doesn't.
target_sources(densegcrf PRIVATE
  src/densegcrf/maxflow/c_api.cpp
  src/densegcrf/maxflow/network.cpp
  src/densegcrf/maxflow/search.cpp)
