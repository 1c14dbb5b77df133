# The Caffe plugin. conda-forge's CaffeConfig.cmake names files that the package
# lacks, so the headers and libraries are found directly.
add_library(stock_caffe INTERFACE)
set(CAFFE_INCLUDE_DIRS "${CAFFE_PREFIX}/include" CACHE STRING "Of Caffe and its dependencies")
target_include_directories(stock_caffe SYSTEM INTERFACE ${CAFFE_INCLUDE_DIRS})
foreach(name caffe glog protobuf)
  find_library(${name}_LIBRARY ${name} PATHS "${CAFFE_PREFIX}/lib" NO_DEFAULT_PATH REQUIRED)
  target_link_libraries(stock_caffe INTERFACE "${${name}_LIBRARY}")
endforeach()

# Generated code only works with the protobuf version that generated it.
find_program(PROTOC protoc PATHS "${CAFFE_PREFIX}/bin" NO_DEFAULT_PATH REQUIRED)
file(GLOB protos RELATIVE "${PROJECT_SOURCE_DIR}/src/caffe/proto" src/caffe/proto/*.proto)
list(TRANSFORM protos REPLACE "proto$" "pb.cc" OUTPUT_VARIABLE generated)
list(TRANSFORM protos PREPEND src/caffe/proto/ OUTPUT_VARIABLE proto_paths)
add_custom_command(
  OUTPUT ${generated}
  COMMAND "${PROTOC}" "--cpp_out=${PROJECT_BINARY_DIR}" ${protos}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/src/caffe/proto"
  DEPENDS ${proto_paths}
  VERBATIM)

# Its symbols stay visible: Caffe's layer registry is a static in a header, and
# a hidden copy would be a second registry.
file(GLOB sources CONFIGURE_DEPENDS src/caffe/layers/*.cpp src/caffe/util/*.cpp)
add_library(densegcrf_caffe SHARED ${sources} ${generated})
target_include_directories(densegcrf_caffe SYSTEM PRIVATE "${PROJECT_BINARY_DIR}")
target_link_libraries(densegcrf_caffe PRIVATE densegcrf_stream stock_caffe ${CMAKE_DL_LIBS})
set(DENSEGCRF_LAYER_FLAGS "" CACHE STRING "More compiler flags, for the layers alone")
target_compile_options(densegcrf_caffe PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${DENSEGCRF_LAYER_FLAGS}>")

# CPU_ONLY changes the layout of Caffe's classes, so it must match that Caffe's.
if(DENSEGCRF_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS src/caffe/layers/*.cu src/caffe/util/*.cu)
  target_sources(densegcrf_caffe PRIVATE ${cuda_sources})
  target_link_libraries(densegcrf_caffe PRIVATE densegcrf_cuda_core)
else()
  target_compile_definitions(densegcrf_caffe PRIVATE CPU_ONLY)
endif()
