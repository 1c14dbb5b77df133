# The CUDA back end, as a static library. Unless CMAKE_CUDA_ARCHITECTURES or
# CUDAARCHS says otherwise, nvcc's default target is used, which comes with PTX
# that the driver compiles for any newer GPU.
enable_language(CUDA)
find_package(CUDAToolkit 11 REQUIRED)
set(CMAKE_CUDA_STANDARD 17)
if(DENSEGCRF_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()

add_library(densegcrf_cuda_core STATIC
  src/densegcrf/problem.cpp
  src/densegcrf/sparse_problem.cpp
  src/densegcrf/cuda/backend.cu
  src/densegcrf/cuda/sparse_backend.cu)
target_include_directories(densegcrf_cuda_core PUBLIC include)
target_link_libraries(densegcrf_cuda_core PUBLIC CUDA::cublas)
hide_symbols(densegcrf_cuda_core)
