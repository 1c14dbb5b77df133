// Lowers any convolution to one product (see products.hpp): V has a row for
// each output pixel, which holds its window in the order of Caffe's weights.
#ifndef DENSEGCRF_STREAM_DIRECT_HPP_
#define DENSEGCRF_STREAM_DIRECT_HPP_

#include "products.hpp"

namespace densegcrf {
namespace {

class Unfolding {
 public:
  static constexpr int kPositions = 1, kBatchRows = 480;

 protected:
  explicit Unfolding(const Convolution& convolution)
      : convolution_(convolution),
        taps_(convolution.window.kernel * convolution.window.kernel) {}

  Index WindowBlocks() const {
    return Pieces(convolution_.input.channels * taps_, kBlock);
  }

  // Whether V is the input itself.
  bool IsPointwise() const {
    const Window& window = convolution_.window;
    return window.kernel == 1 && window.stride == 1 && window.pad == 0;
  }

  static Index OffsetIn(const Tensor& tensor, Index block, const Batch& batch) {
    return (block * tensor.pixels + batch.first) * kBlock;
  }

  static void ReadPixels(const Tensor& tensor, Index block, const Batch& batch,
                         float* to) {
    Copy(tensor.data + OffsetIn(tensor, block, batch), batch.rows * kBlock, to);
  }

  // Calls visit(offset in the batch, input) for a block of V, less its padding.
  template <typename Visit>
  void ForEntries(Index block, const Batch& batch, const Visit& visit) const {
    const Tensor input = convolution_.input, output = convolution_.output;
    const Window window = convolution_.window;
    const int lanes = Least(kBlock, input.channels * taps_ - block * kBlock);
    Index down[kBlock], right[kBlock], offsets[kBlock];
    for (int lane = 0; lane < lanes; ++lane) {
      const Index channel = (block * kBlock + lane) / taps_;
      const Index tap = (block * kBlock + lane) % taps_;
      down[lane] = tap / window.kernel * window.dilation;
      right[lane] = tap % window.kernel * window.dilation;
      offsets[lane] =
          channel % kBlock + (channel / kBlock * input.pixels +
                              down[lane] * input.width + right[lane]) *
                                 kBlock;
    }
    const Index reach = Index{window.kernel - 1} * window.dilation;
    Index x = batch.first % output.width;
    Index y = batch.first / output.width % output.height;
    Index image = batch.first / output.width / output.height;
    for (Index row = 0; row < batch.rows; ++row) {
      const Index top = y * window.stride - window.pad;
      const Index left = x * window.stride - window.pad;
      const Index corner =
          ((image * input.height + top) * input.width + left) * kBlock;
      if (lanes == kBlock && top >= 0 && top + reach < input.height &&
          left >= 0 && left + reach < input.width) {
        DENSEGCRF_UNROLL
        for (int lane = 0; lane < kBlock; ++lane) {
          visit(row * kBlock + lane, input.data[corner + offsets[lane]]);
        }
      } else {
        for (int lane = 0; lane < lanes; ++lane) {
          const Index i = top + down[lane], j = left + right[lane];
          if (i >= 0 && i < input.height && j >= 0 && j < input.width) {
            visit(row * kBlock + lane, input.data[corner + offsets[lane]]);
          }
        }
      }
      if (++x < output.width) continue;
      x = 0;
      if (++y < output.height) continue;
      y = 0;
      ++image;
    }
  }

  const Convolution convolution_;
  const Index taps_;
};

class Direct : public Unfolding {
 public:
  explicit Direct(const Convolution& convolution, const Epilogue& epilogue = {})
      : Unfolding(convolution),
        rows(convolution.output.pixels),
        depth(WindowBlocks()),
        width(convolution.output.blocks),
        epilogue_(epilogue) {}

  Patch Panel(Index column, Index k, int blocks) const {
    return PatchOf(convolution_, column * kBlock, kBlock, k * kBlock,
                   blocks * kBlock);
  }

  void ReadInput(Index block, const Batch& batch, float* v) const {
    if (IsPointwise()) return ReadPixels(convolution_.input, block, batch, v);
    Clear(v, batch.rows * kBlock);
    ForEntries(block, batch, [v](Index i, float input) { v[i] = input; });
  }

  void ReadWeights(const float* weights, const Patch& patch, int blocks,
                   float* u) const {
    ReadColumns(weights, patch, blocks * kBlock, u);
  }

  void WriteOutput(Index block, const Batch& batch, const float* m) const {
    const Tensor& output = convolution_.output;
    FinishPixels(m, batch.rows, epilogue_, block,
                 OffsetIn(output, block, batch), output.data);
  }

  void ReadOutput(Index block, const Batch& batch, float* m) const {
    ReadPixels(convolution_.output, block, batch, m);
  }

  void AddToWeights(const float* u, const Patch& patch, float* weights) const {
    AddToColumns(u, patch, weights);
  }

  const Index rows, depth, width;

 private:
  const Epilogue epilogue_;
};

// Direct's transpose, which adds dM U' to the input.
class DirectBack : public Unfolding {
 public:
  explicit DirectBack(const Convolution& convolution)
      : Unfolding(convolution),
        rows(convolution.output.pixels),
        depth(convolution.output.blocks),
        width(WindowBlocks()),
        overlap(taps_ > 1 ? taps_ : 0) {}

  Patch Panel(Index column, Index k, int blocks) const {
    return PatchOf(convolution_, k * kBlock, blocks * kBlock, column * kBlock,
                   kBlock);
  }

  void ReadInput(Index block, const Batch& batch, float* v) const {
    ReadPixels(convolution_.output, block, batch, v);
  }

  void ReadWeights(const float* weights, const Patch& patch, int blocks,
                   float* u) const {
    Clear(u, blocks * kBlock * kBlock);
    for (Index row = 0; row < patch.rows; ++row) {
      const float* from = weights + patch.offset + row * patch.step;
      if (patch.columns == kBlock) {
        Copy(from, kBlock, u + row * kBlock);
      } else {
        Copy(from, patch.columns, u + row * kBlock);
      }
    }
  }

  void WriteOutput(Index block, const Batch& batch, const float* m) const {
    const Tensor& input = convolution_.input;
    if (IsPointwise()) {
      FinishPixels(m, batch.rows, {nullptr, nullptr, input.data}, block,
                   OffsetIn(input, block, batch), input.data);
    } else {
      ForEntries(block, batch, [m](Index i, float& sum) { sum += m[i]; });
    }
  }

  const Index rows, depth, width, overlap;
};

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_STREAM_DIRECT_HPP_
