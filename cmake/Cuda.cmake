# The CUDA back end, as a static library. By default it has machine code for every
# generation of GPU, because a driver that is older than the toolkit can't load PTX.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
  set(CMAKE_CUDA_ARCHITECTURES all-major)
endif()
enable_language(CUDA)
find_package(CUDAToolkit 11 REQUIRED)
if(NOT TARGET CUDA::cublas)
  message(FATAL_ERROR "The CUDA toolkit of ${CMAKE_CUDA_COMPILER} has no cuBLAS. Install its "
    "development package, or name a whole toolkit's nvcc in CUDACXX.")
endif()
set(CMAKE_CUDA_STANDARD 17)
if(DENSEGCRF_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()

# `make gpu-check` and the stand-in's test read this list too.
file(STRINGS cmake/cuda_sources.txt patterns)
library_sources(sources ${patterns})
add_library(densegcrf_cuda_core STATIC ${sources})
target_include_directories(densegcrf_cuda_core PUBLIC include)
target_link_libraries(densegcrf_cuda_core PUBLIC CUDA::cublas)
hide_symbols(densegcrf_cuda_core)
