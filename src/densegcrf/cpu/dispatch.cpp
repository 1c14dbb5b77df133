// Chooses the kernels for this processor, once.
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "densegcrf/cpu/backend.hpp"
#include "kernels.hpp"

namespace densegcrf {
namespace {

const Kernels& Choose() {
  const char* setting = std::getenv("DENSEGCRF_SIMD");
  const std::string widest = setting && *setting ? setting : "avx512";
  if (widest != "avx512" && widest != "avx2" && widest != "baseline") {
    throw std::invalid_argument("DENSEGCRF_SIMD is '" + widest +
                                "'. Unset it, or set it to avx512, avx2 or "
                                "baseline.");
  }
#ifdef __x86_64__
  if (widest == "avx512" && __builtin_cpu_supports("avx512f") &&
      __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vnni")) {
    return kAvx512Kernels;
  }
  if (widest != "baseline" && __builtin_cpu_supports("avx2") &&
      __builtin_cpu_supports("fma")) {
    return kAvx2Kernels;
  }
#endif
  return kBaselineKernels;
}

}  // namespace

const Kernels& ActiveKernels() {
  static const Kernels& kernels = Choose();
  return kernels;
}

const char* InstructionSet() { return ActiveKernels().name; }

}  // namespace densegcrf
