// A stream's hot loops, built once for each instruction set.
#ifndef DENSEGCRF_STREAM_KERNELS_HPP_
#define DENSEGCRF_STREAM_KERNELS_HPP_

#include "densegcrf/cpu/stream.hpp"
#include "densegcrf/problem.hpp"

namespace densegcrf {

constexpr int kBlock = 16;  // Channels to a cache line.

// blocks x pixels x kBlock, where the pixels run through all the images.
// Channels past the last are zero.
struct Tensor : ImageShape {
  int blocks = 0;
  Index pixels = 0;
  float* data = nullptr;
};

struct Convolution {
  Window window;
  Tensor input, output;
};

// output = product * scale + shift + residual, then ReLU. The scale and the
// shift fill whole blocks. Null pointers are skipped.
struct Epilogue {
  const float *scale = nullptr, *shift = nullptr, *residual = nullptr;
  bool relu = false;
};

// One thread's share of a kernel. The shares write to different places.
struct Part {
  int index, count;
  float* scratch;
};

struct StreamKernels {
  // Floats of scratch memory for one part of any pass of a convolution.
  Index (*scratch_size)(const Convolution&);
  void (*convolve)(const Convolution&, const float* weights, const Epilogue&,
                   Part);
  // Both tensors are gradients; adds to the input.
  void (*convolve_back)(const Convolution&, const float* weights, Part);
  // The output is a gradient; adds to `gradient`.
  void (*weight_gradient)(const Convolution&, float* gradient, Part);

  void (*pool)(const Window&, const Tensor& input, const Tensor& output, Part);
  void (*pool_back)(const Window&, const Tensor& input, const Tensor& output,
                    const float* output_gradient, float* input_gradient, Part);

  // to = from, through the epilogue.
  void (*finish)(const Tensor& from, const Epilogue&, float* to, Part);
  // Zeroes the gradient wherever ReLU's output is zero.
  void (*relu_back)(const float* output, const Tensor& gradient, Part);
  // Adds each channel's sum to `sums`.
  void (*sum_pixels)(const Tensor&, float* sums, Part);

  // From and to Caffe's layout.
  void (*add_plain)(const float* plain, const Tensor&, Part);
  void (*write_plain)(const Tensor&, float* plain, Part);
};

extern const StreamKernels kStreamKernels_baseline, kStreamKernels_avx2,
    kStreamKernels_avx512;

}  // namespace densegcrf

#endif  // DENSEGCRF_STREAM_KERNELS_HPP_
