// The caffe binary catches no exceptions, so it would abort with a stack trace
// and lose a Python layer's message. This handler prints the message and exits
// with status 1. Anything that isn't a layer's error goes to the old handler.
#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>

#include "caffe/util/plugin_layer.hpp"

namespace caffe {
namespace {

// Looked up at run time, so that the plugin isn't tied to one Python.
void PrintPythonError() {
  const auto occurred =
      reinterpret_cast<void* (*)()>(dlsym(RTLD_DEFAULT, "PyErr_Occurred"));
  const auto print =
      reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "PyErr_Print"));
  if (occurred && print && occurred()) print();
}

bool PrintLayerError() {
  if (!std::current_exception()) return false;
  try {
    throw;
  } catch (const std::exception& error) {
    if (!dynamic_cast<const PluginError*>(&error)) return false;
    std::fprintf(stderr, "error: %s\n", error.what());
  } catch (...) {
    const char* type = abi::__cxa_current_exception_type()->name();
    if (!std::strstr(type, "error_already_set")) return false;
    PrintPythonError();
  }
  return true;
}

const std::terminate_handler kPrevious = std::set_terminate([] {
  if (PrintLayerError()) {
    std::fflush(nullptr);
    std::_Exit(1);
  }
  kPrevious();
});

}  // namespace
}  // namespace caffe
