// Lets Python measure a blob where its data lies. pycaffe offers only
// `blob.data`, which copies from the GPU and marks the GPU's copy as stale.
#include <dlfcn.h>

#include <typeinfo>

#include "caffe/blob.hpp"

// Takes a pycaffe Blob, and returns the sum of its squares, or -1 if the object
// can't be unwrapped. The caller holds Python's lock.
extern "C" double densegcrf_sum_of_squares(void* object) {
  // boost::python::objects::find_instance_impl, whose type_info holds only the
  // type's name. It is looked up at run time, so that the plugin needs neither
  // Python's headers nor one version of Boost.
  static const auto unwrap =
      reinterpret_cast<void* (*)(void*, const char*, bool)>(
          dlsym(RTLD_DEFAULT,
                "_ZN5boost6python7objects18find_instance_impl"
                "EP7_objectNS0_9type_infoEb"));
  using Blob = caffe::Blob<float>;
  void* blob = unwrap ? unwrap(object, typeid(Blob).name(), false) : nullptr;
  return blob ? static_cast<Blob*>(blob)->sumsq_data() : -1;
}
