# What test_sanitizer.py runs: the core's library, and a program for the stream's kernels.
cmake_minimum_required(VERSION 3.23)
project(sanitized LANGUAGES CXX)

set(CMAKE_BUILD_TYPE Sanitized)
# Checks that are calls, not inline code, halve the time to compile.
set(CMAKE_CXX_FLAGS_SANITIZED "-Og -g1 -fsanitize=address -fno-sanitize-address-use-after-scope \
  --param asan-instrumentation-with-call-threshold=0")
set(CMAKE_CXX_STANDARD 17)
add_subdirectory(../.. core)

add_executable(random_streams random_streams.cpp)
target_link_libraries(random_streams PRIVATE densegcrf_stream)
