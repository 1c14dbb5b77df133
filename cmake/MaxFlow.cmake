# Minimum cuts, for cut-outs. Only Python's library has them; the plugin doesn't.
file(GLOB sources CONFIGURE_DEPENDS src/densegcrf/maxflow/*.cpp)
target_sources(densegcrf PRIVATE ${sources})
