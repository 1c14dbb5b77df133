# Sharpening of masks, with kernels for each of the core's instruction sets.
# Only Python's library has it; the plugin doesn't.
target_sources(densegcrf PRIVATE src/densegcrf/refine/c_api.cpp src/densegcrf/refine/fit.cpp)
foreach(name baseline avx2 avx512)
  if(TARGET kernels_${name})
    add_library(refine_${name} OBJECT src/densegcrf/refine/kernels.cpp)
    target_include_directories(refine_${name} PRIVATE include)
    target_compile_definitions(refine_${name} PRIVATE DENSEGCRF_TABLE=kKernels_${name})
    target_compile_options(refine_${name} PRIVATE
      $<TARGET_PROPERTY:kernels_${name},COMPILE_OPTIONS> -fno-trapping-math)
    hide_symbols(refine_${name})
    target_sources(densegcrf PRIVATE $<TARGET_OBJECTS:refine_${name}>)
  endif()
endforeach()
