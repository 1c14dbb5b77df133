// Compiled once for each instruction set, with DENSEGCRF_TABLE naming the
// table.
#include "kernels.hpp"

#include "direct.hpp"
#include "elementwise.hpp"
#include "winograd.hpp"

namespace densegcrf {
namespace {

bool UsesWinograd(const Convolution& convolution) {
  return Winograd<false>::Suits(convolution.window);
}

Index ScratchSize(const Convolution& convolution) {
  const Index out = convolution.output.blocks;
  if (UsesWinograd(convolution)) {
    const Index in = convolution.input.blocks;
    return Workspace<Winograd<false>>::Size(in > out ? in : out);
  }
  const Index in = Direct(convolution).depth;
  return Workspace<Direct>::Size(in > out ? in : out);
}

void Convolve(const Convolution& convolution, const float* weights,
              const Epilogue& epilogue, Part part) {
  if (UsesWinograd(convolution)) {
    ComputeOutput(Winograd<false>(convolution, epilogue), weights, part);
  } else {
    ComputeOutput(Direct(convolution, epilogue), weights, part);
  }
}

void ConvolveBack(const Convolution& convolution, const float* weights,
                  Part part) {
  if (UsesWinograd(convolution)) {
    const Epilogue add{nullptr, nullptr, convolution.input.data};
    ComputeOutput(Winograd<true>(convolution, add), weights, part);
  } else {
    const DirectBack method(convolution);
    ComputeOutput(method, weights, part, method.overlap);
  }
}

void WeightGradient(const Convolution& convolution, float* gradient,
                    Part part) {
  if (UsesWinograd(convolution)) {
    AddWeightGradient(Winograd<false>(convolution), gradient, part);
  } else {
    AddWeightGradient(Direct(convolution), gradient, part);
  }
}

}  // namespace

const StreamKernels DENSEGCRF_TABLE = {
    ScratchSize,  Convolve, ConvolveBack, WeightGradient, Pool,      PoolBack,
    FinishTensor, ReluBack, SumPixels,    AddPlain,       WritePlain};

}  // namespace densegcrf
