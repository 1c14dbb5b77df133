// Lowers a 3x3 convolution of stride 1 to 36 products (see products.hpp) by
// Winograd's F(4x4, 3x3): a tile of 16 outputs takes 36 multiplications, where
// the direct sum takes 144. A row of V is a tile.
#ifndef DENSEGCRF_STREAM_WINOGRAD_HPP_
#define DENSEGCRF_STREAM_WINOGRAD_HPP_

#include "products.hpp"

namespace densegcrf {
namespace {

// In one dimension, y = E4' ((E3 g) * (I' d)). En evaluates a polynomial of n
// coefficients at 0, a, -a, b, -b and infinity, and I interpolates from there.
// These points round less than the customary 1 and 2.
constexpr float kA = 0.625f, kB = 1.5f, kAA = kA * kA, kBB = kB * kB;

struct Evaluate {
  template <int kCount>
  DENSEGCRF_INLINE void operator()(const Floats (&x)[kCount],
                                   Floats (&y)[6]) const {
    const auto at = [&](float point, Floats& plus, Floats& minus)
                        DENSEGCRF_INLINE_LAMBDA {
                          const Floats even = x[0] + point * point * x[2];
                          Floats odd = x[1];
                          if constexpr (kCount == 4)
                            odd += point * point * x[3];
                          plus = even + point * odd;
                          minus = even - point * odd;
                        };
    y[0] = x[0];
    at(kA, y[1], y[2]);
    at(kB, y[3], y[4]);
    y[5] = x[kCount - 1];
  }
};

struct EvaluateTransposed {
  template <int kCount>
  DENSEGCRF_INLINE void operator()(const Floats (&x)[6],
                                   Floats (&y)[kCount]) const {
    const Floats even_a = x[1] + x[2], odd_a = x[1] - x[2];
    const Floats even_b = x[3] + x[4], odd_b = x[3] - x[4];
    y[0] = x[0] + even_a + even_b;
    y[1] = kA * odd_a + kB * odd_b;
    if constexpr (kCount == 4) {
      y[2] = kAA * even_a + kBB * even_b;
      y[3] = x[5] + kAA * kA * odd_a + kBB * kB * odd_b;
    } else {
      y[2] = x[5] + kAA * even_a + kBB * even_b;
    }
  }
};

struct InterpolateTransposed {
  DENSEGCRF_INLINE void operator()(const Floats (&x)[6], Floats (&y)[6]) const {
    const auto at = [&](float point, float other, Floats& plus,
                        Floats& minus) DENSEGCRF_INLINE_LAMBDA {
      const float square = point * point;
      const float norm = 1 / (2 * square * (square - other * other));
      const Floats even = norm * (x[4] - other * other * x[2]);
      const Floats odd = x[3] - other * other * x[1];
      plus = even + norm * point * odd;
      minus = even - norm * point * odd;
    };
    y[0] = x[0] + 1 / (kAA * kBB) * (x[4] - (kAA + kBB) * x[2]);
    at(kA, kB, y[1], y[2]);
    at(kB, kA, y[3], y[4]);
    y[5] = x[5] - (kAA + kBB) * x[3] + kAA * kBB * x[1];
  }
};

// Applies a transform down the columns of a square, and then along its rows.
template <int kFrom, int kTo, typename Transform, typename Read, typename Write>
DENSEGCRF_INLINE void TransformSquare(Transform transform, const Read& read,
                                      const Write& write) {
  Floats half[kTo][kFrom], from[kFrom], to[kTo];
  DENSEGCRF_UNROLL
  for (int j = 0; j < kFrom; ++j) {
    DENSEGCRF_UNROLL
    for (int i = 0; i < kFrom; ++i) from[i] = read(i, j);
    transform(from, to);
    DENSEGCRF_UNROLL
    for (int i = 0; i < kTo; ++i) half[i][j] = to[i];
  }
  DENSEGCRF_UNROLL
  for (int i = 0; i < kTo; ++i) {
    transform(half[i], to);
    DENSEGCRF_UNROLL
    for (int j = 0; j < kTo; ++j) write(i, j, to[j]);
  }
}

// A dilation d splits an axis into d interleaved lines that don't interact.
// Laid end to end with one zero between them, they are a single undilated line,
// which wastes far less of its tiles than d short ones would.
class Axis {
 public:
  Axis(int size, int dilation)
      : dilation_(dilation),
        short_(size / dilation + 1),
        long_lines_(size % dilation),
        length_(size + Least(size, dilation) - 1) {}

  Index tiles() const { return Pieces(length_, 4); }

  // The coordinates, times `step`, that a tile reads; negative for a zero. It
  // writes the middle four.
  void Locate(int tile, Index step, Index (&places)[6]) const {
    for (int i = 0; i < 6; ++i) places[i] = step * Coordinate(4 * tile + i - 1);
  }

 private:
  int Coordinate(int place) const {
    if (place < 0 || place >= length_) return -1;
    int period = short_ + 1, first_line = 0;
    if (place >= long_lines_ * period) {
      place -= long_lines_ * period--;
      first_line = long_lines_;
    }
    const int along = place % period;
    return along == period - 1
               ? -1
               : first_line + place / period + along * dilation_;
  }

  int dilation_, short_, long_lines_, length_;  // short_ counts its zero.
};

// With kBack, the convolution's transpose: from its output to its input, with
// the filters turned round.
template <bool kBack>
class Winograd {
 public:
  static constexpr int kPositions = 36, kBatchRows = 144;

  static bool Suits(const Window& window) {
    return window.kernel == 3 && window.stride == 1 &&
           window.pad == window.dilation;
  }

  explicit Winograd(const Convolution& convolution,
                    const Epilogue& epilogue = {})
      : convolution_(convolution),
        from_(kBack ? convolution.output : convolution.input),
        to_(kBack ? convolution.input : convolution.output),
        down_(from_.height, convolution.window.dilation),
        across_(from_.width, convolution.window.dilation),
        epilogue_(epilogue),
        rows(from_.images * down_.tiles() * across_.tiles()),
        depth(from_.blocks),
        width(to_.blocks) {}

  Patch Panel(Index column, Index k, int blocks) const {
    return kBack ? PatchOf(convolution_, k * kBlock, blocks * kBlock,
                           column * kBlock * 9, kBlock * 9)
                 : PatchOf(convolution_, column * kBlock, kBlock,
                           k * kBlock * 9, blocks * kBlock * 9);
  }

  void ReadInput(Index block, const Batch& batch, float* v) const {
    ReadTiles<6>(from_, block, batch, InterpolateTransposed(), v);
  }

  void ReadOutput(Index block, const Batch& batch, float* m) const {
    ReadTiles<4>(to_, block, batch, Evaluate(), m);
  }

  void WriteOutput(Index block, const Batch& batch, const float* m) const {
    const Index step = batch.step(), start = block * to_.pixels * kBlock;
    const Epilogue epilogue = epilogue_;
    float* const tensor = to_.data;
    ForTiles(batch, [&](Index row, const Tile& tile) {
      for (int lane = 0; lane < kBlock; lane += kWidth) {
        const float* from = m + row * kBlock + lane;
        TransformSquare<6, 4>(
            EvaluateTransposed(),
            [&](int i, int j) DENSEGCRF_INLINE_LAMBDA {
              return Load(from + (6 * i + j) * step);
            },
            [&](int i, int j, Floats value) DENSEGCRF_INLINE_LAMBDA {
              const Index y = tile.y[i + 1], x = tile.x[j + 1];
              if ((y | x) < 0) return;
              Finish(value, epilogue, block * kBlock + lane,
                     start + y + x + lane, tensor);
            });
      }
    });
  }

  void ReadWeights(const float* weights, const Patch& patch, int blocks,
                   float* u) const {
    for (int k = 0; k < blocks * kBlock; k += kBlock) {
      alignas(64) float filters[kBlock * 9 * kBlock];
      ReadFilters(weights, patch, k, filters);
      for (int i = 0; i < kBlock * kBlock; i += kWidth) {
        const float* from = filters + i / kBlock * 9 * kBlock + i % kBlock;
        float* to = u + k * kBlock + i;
        TransformSquare<3, 6>(
            Evaluate(),
            [&](int y, int x) DENSEGCRF_INLINE_LAMBDA {
              return Load(from + (kBack ? 8 - 3 * y - x : 3 * y + x) * kBlock);
            },
            [&](int y, int x, Floats value) DENSEGCRF_INLINE_LAMBDA {
              Store(value, to + (6 * y + x) * kPanelStep);
            });
      }
    }
  }

  void AddToWeights(const float* u, const Patch& patch, float* weights) const {
    alignas(64) float filters[kBlock * 9 * kBlock];
    for (int i = 0; i < kBlock * kBlock; i += kWidth) {
      float* to = filters + i / kBlock * 9 * kBlock + i % kBlock;
      TransformSquare<6, 3>(
          EvaluateTransposed(),
          [&](int y, int x) DENSEGCRF_INLINE_LAMBDA {
            return Load(u + i + (6 * y + x) * kPanelStep);
          },
          [&](int y, int x, Floats value) DENSEGCRF_INLINE_LAMBDA {
            Store(value, to + (3 * y + x) * kBlock);
          });
    }
    AddToColumns(filters, patch, weights);
  }

 private:
  struct Tile {
    Index y[6], x[6];  // Offsets in a block of a tensor; negative for a zero.
  };

  // Calls visit(row of the batch, its tile). Every block of channels asks for
  // the same tiles, so the last batch's are remembered.
  template <typename Visit>
  DENSEGCRF_INLINE void ForTiles(const Batch& batch, const Visit& visit) const {
    if (batch.first != located_) Locate(batch);
    for (Index row = 0; row < batch.rows; ++row) visit(row, tiles_[row]);
  }

  void Locate(const Batch& batch) const {
    const Index line = Index{from_.width} * kBlock;
    for (Index row = 0; row < batch.rows; ++row) {
      Tile& tile = tiles_[row];
      const Index band = (batch.first + row) / across_.tiles();
      across_.Locate((batch.first + row) % across_.tiles(), kBlock, tile.x);
      down_.Locate(band % down_.tiles(), line, tile.y);
      for (Index& y : tile.y) {
        if (y >= 0) y += band / down_.tiles() * from_.height * line;
      }
    }
    located_ = batch.first;
  }

  // Transforms the middle kSize x kSize of each tile.
  template <int kSize, typename Transform>
  void ReadTiles(const Tensor& tensor, Index block, const Batch& batch,
                 Transform transform, float* matrices) const {
    constexpr int kMargin = (6 - kSize) / 2;
    const Index step = batch.step();
    const float* pixels = tensor.data + block * tensor.pixels * kBlock;
    ForTiles(batch, [&](Index row, const Tile& tile) {
      for (int lane = 0; lane < kBlock; lane += kWidth) {
        float* to = matrices + row * kBlock + lane;
        TransformSquare<kSize, 6>(
            transform,
            [&](int i, int j) DENSEGCRF_INLINE_LAMBDA {
              const Index y = tile.y[i + kMargin], x = tile.x[j + kMargin];
              return (y | x) < 0 ? Floats{} : Load(pixels + y + x + lane);
            },
            [&](int i, int j, Floats value) DENSEGCRF_INLINE_LAMBDA {
              Store(value, to + (6 * i + j) * step);
            });
      }
    });
  }

  // kBlock x 9 x kBlock: a panel's rows from k on, their taps, and its columns.
  static void ReadFilters(const float* weights, Patch patch, int k,
                          float* filters) {
    if constexpr (kBack) {
      const Index count = Least(kBlock, patch.rows - k);
      const bool whole = patch.columns == kBlock * 9;
      if (count < kBlock || !whole) Clear(filters, kBlock * 9 * kBlock);
      for (Index i = 0; i < count; ++i) {
        const float* from = weights + patch.offset + (k + i) * patch.step;
        float* to = filters + i * 9 * kBlock;
        if (whole) {  // Constant sizes unroll.
          Transpose<false>(from, 9, kBlock, 9, to, kBlock);
        } else {
          Transpose<false>(from, 9, patch.columns / 9, 9, to, kBlock);
        }
      }
    } else {
      patch.offset += k * 9;
      patch.columns = Least(kBlock * 9, patch.columns - k * 9);
      ReadColumns(weights, patch, kBlock * 9, filters);
    }
  }

  const Convolution convolution_;
  const Tensor from_, to_;
  const Axis down_, across_;
  const Epilogue epilogue_;
  mutable Tile tiles_[kBatchRows];
  mutable Index located_ = -1;

 public:
  const Index rows, depth, width;
};

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_STREAM_WINOGRAD_HPP_
