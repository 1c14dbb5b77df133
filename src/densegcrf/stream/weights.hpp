// Moves pieces of a convolution's weights between Caffe's layout and blocks.
#ifndef DENSEGCRF_STREAM_WEIGHTS_HPP_
#define DENSEGCRF_STREAM_WEIGHTS_HPP_

#include "blocks.hpp"

namespace densegcrf {
namespace {

// A rectangle of the weights, seen as a matrix with a row for each output
// channel. Its columns are the input channels, each with all its taps.
struct Patch {
  Index offset, step;
  Index rows, columns;
};

// Rows and columns past the matrix's are cut off.
constexpr Patch PatchOf(const Convolution& convolution, Index row, Index rows,
                        Index column, Index columns) {
  const Index width = Index{convolution.input.channels} *
                      convolution.window.kernel * convolution.window.kernel;
  return {row * width + column, width,
          Least(rows, convolution.output.channels - row),
          Least(columns, width - column)};
}

// Writes `count` blocks: the patch's columns, and then zeros.
inline void ReadColumns(const float* weights, const Patch& patch, Index count,
                        float* to) {
  if (patch.rows < kBlock || patch.columns < count) Clear(to, count * kBlock);
  Transpose<false>(weights + patch.offset, patch.step, patch.rows,
                   patch.columns, to, kBlock);
}

inline void AddToColumns(const float* from, const Patch& patch,
                         float* weights) {
  Transpose<true>(from, kBlock, patch.columns, patch.rows,
                  weights + patch.offset, patch.step);
}

// Asks for a patch's cache lines a few at a time, so that they arrive from
// memory while the products before them are computed.
class Prefetcher {
 public:
  Prefetcher(const float* weights, const Patch& patch, int calls)
      : row_(weights + patch.offset),
        patch_(patch),
        lines_(Pieces(patch.rows * (patch.columns / kBlock + 1), calls)) {}

  DENSEGCRF_INLINE void Advance() {
    for (Index line = 0; line < lines_ && patch_.rows > 0; ++line) {
      __builtin_prefetch(row_ + column_, 0, 2);
      column_ += kBlock;
      if (column_ > patch_.columns) {
        column_ = 0;
        row_ += patch_.step;
        --patch_.rows;
      }
    }
  }

 private:
  const float* row_;
  Patch patch_;
  Index lines_, column_ = 0;
};

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_STREAM_WEIGHTS_HPP_
