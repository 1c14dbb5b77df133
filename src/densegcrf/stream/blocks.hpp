// Arithmetic on blocks of channels: products, transposes and the epilogue.
// Like simd.hpp, it calls no inline function of the standard library.
#ifndef DENSEGCRF_STREAM_BLOCKS_HPP_
#define DENSEGCRF_STREAM_BLOCKS_HPP_

#include "../cpu/simd.hpp"
#include "kernels.hpp"

#define DENSEGCRF_INLINE_LAMBDA __attribute__((always_inline))

namespace densegcrf {
namespace {

using Floats = Vector<float>;
constexpr int kWidth = kLanes<float>;
constexpr int kVectors = kBlock / kWidth;
// A product's sums stay in registers, beside one row of B and one value of A.
constexpr int kFreeRows = (kRegisters - kVectors - 2) / kVectors;
constexpr int kProductRows = kFreeRows < kBlock ? kFreeRows : kBlock;

constexpr Index Least(Index a, Index b) { return a < b ? a : b; }
constexpr Index Pieces(Index total, Index size) {
  return (total + size - 1) / size;
}

struct Range {
  Index begin, end;
};

constexpr Range Share(Index total, Index index, Index count) {
  return {total * index / count, total * (index + 1) / count};
}

DENSEGCRF_INLINE void Clear(float* to, Index count) {
  __builtin_memset(to, 0, count * sizeof(float));
}

DENSEGCRF_INLINE void Copy(const float* from, Index count, float* to) {
  __builtin_memcpy(to, from, count * sizeof(float));
}

// Writes the vector at `offset` of a tensor, whose first channel is `channel`.
DENSEGCRF_INLINE void Finish(Floats value, const Epilogue& epilogue,
                             Index channel, Index offset, float* tensor) {
  if (epilogue.scale) value *= Load(epilogue.scale + channel);
  if (epilogue.shift) value += Load(epilogue.shift + channel);
  if (epilogue.residual) value += Load(epilogue.residual + offset);
  if (epilogue.relu) value = value < 0 ? Floats{} : value;  // NaN survives.
  Store(value, tensor + offset);
}

// The same for `count` pixels of one block.
inline void FinishPixels(const float* from, Index count,
                         const Epilogue epilogue, Index block, Index offset,
                         float* tensor) {
  for (Index i = 0; i < count * kBlock; i += kWidth) {
    Finish(Load(from + i), epilogue, block * kBlock + i % kBlock, offset + i,
           tensor);
  }
}

// kRows x kBlock of a matrix product.
template <int kRows>
struct Sums {
  Floats values[kRows][kVectors];

  DENSEGCRF_INLINE explicit Sums(const float* start) {
    DENSEGCRF_UNROLL
    for (int row = 0; row < kRows; ++row) {
      DENSEGCRF_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        values[row][v] =
            start ? Load(start + row * kBlock + v * kWidth) : Floats{};
      }
    }
  }

  // Adds the outer product of a column of A and a row of B.
  template <int kRowStep>
  DENSEGCRF_INLINE void Add(const float* a, const float* b) {
    DENSEGCRF_UNROLL
    for (int row = 0; row < kRows; ++row) {
      DENSEGCRF_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        values[row][v] += a[row * kRowStep] * Load(b + v * kWidth);
      }
    }
  }

  DENSEGCRF_INLINE void Write(float* to) const {
    DENSEGCRF_UNROLL
    for (int row = 0; row < kRows; ++row) {
      DENSEGCRF_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Store(values[row][v], to + row * kBlock + v * kWidth);
      }
    }
  }
};

template <int kRows, typename Work>
DENSEGCRF_INLINE void WithRows(int rows, Index first, const Work& work) {
  if (rows == kRows) return work(std::integral_constant<int, kRows>(), first);
  if constexpr (kRows > 1) WithRows<kRows - 1>(rows, first, work);
}

// Calls work(constant count, first) over the rows. The last two groups are
// evened out, since a thin one would wait on the latency of its few sums.
template <typename Work>
DENSEGCRF_INLINE void ForRowGroups(Index rows, const Work& work) {
  for (Index first = 0; first < rows;) {
    const Index left = rows - first;
    const int count = left >= 2 * kProductRows ? kProductRows
                      : left > kProductRows    ? (left + 1) / 2
                                               : left;
    WithRows<kProductRows>(count, first, work);
    first += count;
  }
}

// C = A B, or C += A B. C is rows x kBlock and B is (blocks * kBlock) x kBlock.
// A is `blocks` matrices like C, side by side, that start `a_step` apart.
DENSEGCRF_ONE_COPY void Multiply(const float* a, Index a_step, const float* b,
                                 Index rows, int blocks, bool add, float* c) {
  ForRowGroups(rows, [&](auto count, Index first) DENSEGCRF_INLINE_LAMBDA {
    constexpr int kRows = decltype(count)::value;
    Sums<kRows> sums(add ? c + first * kBlock : nullptr);
    const float *left = a + first * kBlock, *right = b;
    for (int block = 0; block < blocks; ++block, left += a_step) {
      DENSEGCRF_UNROLL
      for (int row = 0; row < kRows; ++row) {
        __builtin_prefetch(left + (kRows + row) * kBlock);
      }
#pragma GCC unroll 4
      for (int k = 0; k < kBlock; ++k, right += kBlock) {
        sums.template Add<kBlock>(left + k, right);
      }
    }
    sums.Write(c + first * kBlock);
  });
}

// C = A'B, where A and B are rows x kBlock.
DENSEGCRF_ONE_COPY void MultiplyTransposed(const float* a, const float* b,
                                           Index rows, float* c) {
  ForRowGroups(kBlock, [&](auto count, Index first) DENSEGCRF_INLINE_LAMBDA {
    Sums<decltype(count)::value> sums(nullptr);
#pragma GCC unroll 2
    for (Index i = 0; i < rows * kBlock; i += kBlock) {
      sums.template Add<1>(a + i + first, b + i);
    }
    sums.Write(c + first * kBlock);
  });
}

#ifdef __AVX2__
constexpr int kSquare = 8;
#else
constexpr int kSquare = 4;
#endif
using SquareRow = Vector<float, kSquare>;

// Four columns of kSquare rows, as four vectors.
DENSEGCRF_INLINE void LoadColumns(const float* from, Index step,
                                  SquareRow (&columns)[4]) {
#ifdef __AVX2__
  __m256 rows[4];
  DENSEGCRF_UNROLL
  for (int i = 0; i < 4; ++i) {
    rows[i] = _mm256_insertf128_ps(
        _mm256_castps128_ps256(_mm_loadu_ps(from + i * step)),
        _mm_loadu_ps(from + (i + 4) * step), 1);
  }
  const __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]);
  const __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]);
  const __m256 high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
  const __m256 high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
  columns[0] = _mm256_shuffle_ps(low01, low23, 0x44);
  columns[1] = _mm256_shuffle_ps(low01, low23, 0xee);
  columns[2] = _mm256_shuffle_ps(high01, high23, 0x44);
  columns[3] = _mm256_shuffle_ps(high01, high23, 0xee);
#else
  for (int i = 0; i < 4; ++i) {
    columns[i] = SquareRow{from[i], from[step + i], from[2 * step + i],
                           from[3 * step + i]};
  }
#endif
}

// to = from', or to += from', where `from` is rows x columns.
template <bool kAdd>
DENSEGCRF_INLINE void Transpose(const float* from, Index from_step, Index rows,
                                Index columns, float* to, Index to_step) {
  const Index whole_rows = rows / kSquare * kSquare;
  const Index whole_columns = columns / 4 * 4;
  for (Index row = 0; row < whole_rows; row += kSquare) {
    for (Index column = 0; column < whole_columns; column += 4) {
      SquareRow values[4];
      LoadColumns(from + row * from_step + column, from_step, values);
      DENSEGCRF_UNROLL
      for (int i = 0; i < 4; ++i) {
        float* place = to + (column + i) * to_step + row;
        if (kAdd) values[i] += Load<float, kSquare>(place);
        Store<float, kSquare>(values[i], place);
      }
    }
  }
  const auto move = [&](Index row, Index column) DENSEGCRF_INLINE_LAMBDA {
    float& place = to[column * to_step + row];
    const float value = from[row * from_step + column];
    place = kAdd ? place + value : value;
  };
  for (Index column = whole_columns; column < columns; ++column) {
    for (Index row = 0; row < whole_rows; ++row) move(row, column);
  }
  for (Index row = whole_rows; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) move(row, column);
  }
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_STREAM_BLOCKS_HPP_
