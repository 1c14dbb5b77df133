# Builds the core's shared library, for Python; or, given CAFFE_PREFIX, the
# Caffe plugin. `pip install` and `densegcrf setup` run this for you.
cmake_minimum_required(VERSION 3.23)
project(densegcrf LANGUAGES CXX)

set(CAFFE_PREFIX "" CACHE PATH "Build the plugin for the Caffe installed here")
option(DENSEGCRF_CUDA "Build the plugin for a CUDA build of Caffe" OFF)
option(DENSEGCRF_WERROR "Treat warnings as errors" $ENV{DENSEGCRF_WERROR})

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;$<$<BOOL:${DENSEGCRF_WERROR}>:-Werror>>")

include(cmake/Core.cmake)
include(cmake/Stream.cmake)
if(DENSEGCRF_CUDA)
  include(cmake/Cuda.cmake)
endif()
if(CAFFE_PREFIX)
  include(cmake/Plugin.cmake)
else()
  add_library(densegcrf SHARED src/densegcrf/c_api.cpp src/densegcrf/cpu/solution.cpp)
  target_link_libraries(densegcrf PRIVATE densegcrf_core)
  set_target_properties(densegcrf PROPERTIES SUFFIX .so)
  hide_symbols(densegcrf)
  include(cmake/MaxFlow.cmake)
  include(cmake/Refine.cmake)
endif()
