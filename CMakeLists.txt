# Builds the core's shared library, for Python; or, given CAFFE_PREFIX, the
# Caffe plugin. `pip install` and `densegcrf setup` run this for you.
cmake_minimum_required(VERSION 3.18)
project(densegcrf LANGUAGES CXX)

set(CAFFE_PREFIX "" CACHE PATH "Build the plugin for the Caffe installed here")
option(DENSEGCRF_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;$<$<BOOL:${DENSEGCRF_WERROR}>:-Werror>>")

include(cmake/Core.cmake)
if(CAFFE_PREFIX)
  include(cmake/Plugin.cmake)
else()
  add_library(densegcrf SHARED src/densegcrf/c_api.cpp)
  target_link_libraries(densegcrf PRIVATE densegcrf_core)
  set_target_properties(densegcrf PROPERTIES SUFFIX .so)
  hide_symbols(densegcrf)
endif()
