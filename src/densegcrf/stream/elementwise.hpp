// The kernels that take each block of channels by itself.
#ifndef DENSEGCRF_STREAM_ELEMENTWISE_HPP_
#define DENSEGCRF_STREAM_ELEMENTWISE_HPP_

#include "blocks.hpp"

namespace densegcrf {
namespace {

// Calls work(block, its offset) for a part's blocks.
template <typename Work>
void ForBlocks(const Tensor& tensor, Part part, const Work& work) {
  const Range blocks = Share(tensor.blocks, part.index, part.count);
  for (Index block = blocks.begin; block < blocks.end; ++block) {
    work(block, block * tensor.pixels * kBlock);
  }
}

// Calls work(offset, inputs) for each vector of a pooling's output, where
// inputs(visit) calls visit(offset) over its window, in Caffe's order.
template <typename Work>
void ForWindows(const Window window, const Tensor input, const Tensor output,
                Part part, const Work& work) {
  const auto span = [&](Index place, Index size) {
    const Index begin = place * window.stride - window.pad;
    return Range{begin < 0 ? 0 : begin, Least(begin + window.kernel, size)};
  };
  ForBlocks(output, part, [&](Index block, Index offset) {
    for (Index line = 0; line < Index{output.images} * output.height; ++line) {
      const Range down = span(line % output.height, input.height);
      const Index image =
          (block * input.images + line / output.height) * input.height;
      for (Index x = 0; x < output.width; ++x, offset += kBlock) {
        const Range across = span(x, input.width);
        for (int lane = 0; lane < kBlock; lane += kWidth) {
          work(offset + lane, [&](const auto& visit) {
            for (Index i = down.begin; i < down.end; ++i) {
              for (Index j = across.begin; j < across.end; ++j) {
                visit(((image + i) * input.width + j) * kBlock + lane);
              }
            }
          });
        }
      }
    }
  });
}

void Pool(const Window& window, const Tensor& input, const Tensor& output,
          Part part) {
  ForWindows(window, input, output, part, [&](Index to, const auto& inputs) {
    Floats best = Floats{} - __FLT_MAX__;
    inputs([&](Index from) {
      const Floats value = Load(input.data + from);
      best = value > best ? value : best;
    });
    Store(best, output.data + to);
  });
}

// The first of equal maxima gets the gradient, as in Caffe.
void PoolBack(const Window& window, const Tensor& input, const Tensor& output,
              const float* output_gradient, float* input_gradient, Part part) {
  ForWindows(window, input, output, part, [&](Index to, const auto& inputs) {
    const Floats best = Load(output.data + to);
    Floats left = Load(output_gradient + to);
    inputs([&](Index from) {
      const auto hit = Load(input.data + from) == best;
      Store(Load(input_gradient + from) + (hit ? left : Floats{}),
            input_gradient + from);
      left = hit ? Floats{} : left;
    });
  });
}

void FinishTensor(const Tensor& from, const Epilogue& epilogue, float* to,
                  Part part) {
  ForBlocks(from, part, [&](Index block, Index offset) {
    FinishPixels(from.data + offset, from.pixels, epilogue, block, offset, to);
  });
}

void ReluBack(const float* output, const Tensor& gradient, Part part) {
  float* const data = gradient.data;
  const Index size = gradient.pixels * kBlock;
  ForBlocks(gradient, part, [=](Index, Index offset) {
    for (Index i = offset; i < offset + size; i += kWidth) {
      Store(Load(output + i) > 0 ? Load(data + i) : Floats{}, data + i);
    }
  });
}

void SumPixels(const Tensor& tensor, float* sums, Part part) {
  ForBlocks(tensor, part, [&](Index block, Index offset) {
    double totals[kBlock] = {};
    for (Index pixel = 0; pixel < tensor.pixels; ++pixel, offset += kBlock) {
      for (int i = 0; i < kBlock; ++i) totals[i] += tensor.data[offset + i];
    }
    for (int i = 0; i < Least(kBlock, tensor.channels - block * kBlock); ++i) {
      sums[block * kBlock + i] += totals[i];
    }
  });
}

// Calls work(blocked, plain offset, channels, pixels) for pieces of a tensor
// that fit in the cache.
template <typename Work>
void ForPlainPieces(const Tensor& tensor, Part part, const Work& work) {
  constexpr Index kPixels = 256;
  const Index area = Index{tensor.height} * tensor.width;
  ForBlocks(tensor, part, [&](Index block, Index offset) {
    for (Index image = 0; image < tensor.images; ++image) {
      for (Index pixel = 0; pixel < area; pixel += kPixels) {
        work(tensor.data + offset + (image * area + pixel) * kBlock,
             (image * tensor.channels + block * kBlock) * area + pixel,
             Least(kBlock, tensor.channels - block * kBlock),
             Least(kPixels, area - pixel));
      }
    }
  });
}

void AddPlain(const float* plain, const Tensor& tensor, Part part) {
  const Index area = Index{tensor.height} * tensor.width;
  ForPlainPieces(
      tensor, part, [&](float* to, Index from, Index channels, Index pixels) {
        Transpose<true>(plain + from, area, channels, pixels, to, kBlock);
      });
}

void WritePlain(const Tensor& tensor, float* plain, Part part) {
  const Index area = Index{tensor.height} * tensor.width;
  ForPlainPieces(
      tensor, part, [&](float* from, Index to, Index channels, Index pixels) {
        Transpose<false>(from, kBlock, pixels, channels, plain + to, area);
      });
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_STREAM_ELEMENTWISE_HPP_
