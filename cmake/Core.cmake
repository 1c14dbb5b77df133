# The numerical core, as a static library. Its symbols are hidden, so that the
# plugin's copy and Python's can live in one process.
find_package(OpenMP REQUIRED COMPONENTS CXX)

function(hide_symbols target)
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

# The files that match the patterns, less those that are compiled apart: the C
# interface, and the kernels of each instruction set.
function(library_sources variable)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX "(c_api|solution|kernels)\\.(cpp|cu)$")
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

library_sources(sources src/densegcrf/*.cpp src/densegcrf/cpu/*.cpp)
add_library(densegcrf_core STATIC ${sources})
target_include_directories(densegcrf_core PUBLIC include)
target_link_libraries(densegcrf_core PUBLIC OpenMP::OpenMP_CXX)
hide_symbols(densegcrf_core)

# One copy of the kernels for each instruction set; dispatch.cpp picks among them.
function(add_kernels name table)
  add_library(kernels_${name} OBJECT src/densegcrf/cpu/kernels.cpp)
  target_include_directories(kernels_${name} PRIVATE include)
  target_compile_definitions(kernels_${name} PRIVATE
    DENSEGCRF_TABLE=${table} DENSEGCRF_TABLE_NAME="${name}")
  target_compile_options(kernels_${name} PRIVATE
    -ffp-contract=fast -fno-math-errno ${ARGN})
  hide_symbols(kernels_${name})
  target_sources(densegcrf_core PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

add_kernels(baseline kBaselineKernels)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 kAvx2Kernels -mavx2 -mfma)
  add_kernels(avx512 kAvx512Kernels -mfma -mavx512f -mavx512bw -mavx512dq
    -mavx512vl -mavx512vnni -mprefer-vector-width=512)
endif()
