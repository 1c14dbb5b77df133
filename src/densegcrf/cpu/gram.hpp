// AA' for one chunk. BLAS is slow on so short and wide a matrix.
//
// The rows of A are contiguous, so a tile of the result is a few rows' dot
// products with four others, each summed in a register. Rows are first packed
// into aligned memory, in one of three formats.
#ifndef DENSEGCRF_CPU_GRAM_HPP_
#define DENSEGCRF_CPU_GRAM_HPP_

#include "kernels.hpp"
#include "simd.hpp"

namespace densegcrf {
namespace {

// Packs rows as they are, in float or double.
template <typename Real>
struct RealFormat {
  using Word = Real;
  static constexpr int kColumnsPerWord = 1;
  static constexpr int kTileRows = kRegisters == 32 ? 6 : 3;

  // Fills `words` words, and returns what one unit of them stands for.
  template <typename T>
  static double Pack(const T* __restrict row, int columns, int words,
                     Word* __restrict out) {
    for (int j = 0; j < columns; ++j) out[j] = row[j];
    for (int j = columns; j < words; ++j) out[j] = 0;
    return 1;
  }

  static DENSEGCRF_INLINE Vector<Word> AddProducts(Vector<Word> sum,
                                                   Vector<Word> a,
                                                   Vector<Word> b) {
    return sum + a * b;
  }
};

#ifdef __SSE2__
// Rounds rows to int16, which multiply at twice the rate of floats. Each row of
// a chunk is scaled so that the entries in any one lane have a norm of at most
// 32000. By Cauchy-Schwarz, no lane's sum can then overflow.
struct Int16Format {
  using Word = std::int32_t;
  static constexpr int kColumnsPerWord = 2;
  static constexpr int kTileRows = kRegisters == 32 ? 6 : 2;
  static constexpr int kFloats = kLanes<float>;

  static double Pack(const float* row, int columns, int words, Word* out) {
    alignas(64) float padded[kChunk];
    if (columns < 2 * words) {
      RealFormat<float>::Pack(row, columns, 2 * words, padded);
      row = padded;
    }
    Vector<float> low_squares = {}, high_squares = {};
    for (int j = 0; j < 2 * words; j += 2 * kFloats) {
      const Vector<float> low = Load(row + j), high = Load(row + j + kFloats);
      low_squares += low * low;
      high_squares += high * high;
    }
    const float squares = Reduce<float>(low_squares + high_squares, kLarger);
    const float scale = 32000 / __builtin_sqrtf(squares + 1e-36f);
    // Adding this rounds to an integer, and leaves it in the low bits.
    constexpr float kRounder = 0x1.8p23f;
    using Bits = Vector<std::uint32_t>;
    for (int j = 0; j < words; j += kFloats) {
      const Bits low = Bits(Load(row + 2 * j) * scale + kRounder);
      const Bits high = Bits(Load(row + 2 * j + kFloats) * scale + kRounder);
      Store(Vector<Word>((low & 0xffff) | high << 16), out + j);
    }
    return 1 / double{scale};
  }

  static DENSEGCRF_INLINE Vector<Word> AddProducts(Vector<Word> sum,
                                                   Vector<Word> a,
                                                   Vector<Word> b) {
    return AddPairProducts(sum, a, b);
  }
};
#endif

template <typename Format>
constexpr int kPackedStride = kChunk / Format::kColumnsPerWord +
                              kPackedRowPadding / sizeof(typename Format::Word);

// Adds the products of kTileRows packed rows with four others to out.
template <typename Format, typename Word = typename Format::Word>
DENSEGCRF_INLINE void AddTile(const Word* left, const Word* right, int words,
                              const double* left_units,
                              const double* right_units, double* out,
                              int stride) {
  constexpr int kRows = Format::kTileRows, kStride = kPackedStride<Format>;
  Vector<Word> sums[kRows][4] = {};
  for (int j = 0; j < words; j += kLanes<Word>) {
    Vector<Word> held[kRows];
    DENSEGCRF_UNROLL
    for (int r = 0; r < kRows; ++r) held[r] = Load(left + r * kStride + j);
    DENSEGCRF_UNROLL
    for (int c = 0; c < 4; ++c) {
      const Vector<Word> other = Load(right + c * kStride + j);
      DENSEGCRF_UNROLL
      for (int r = 0; r < kRows; ++r) {
        sums[r][c] = Format::AddProducts(sums[r][c], held[r], other);
      }
    }
  }
  DENSEGCRF_UNROLL
  for (int r = 0; r < kRows; ++r, out += stride) {
    if constexpr (std::is_same<Word, double>::value) {
      DENSEGCRF_UNROLL
      for (int c = 0; c < 4; ++c) out[c] += Reduce<double>(sums[r][c], kAdd);
    } else {
      const auto as_float = [](Vector<Word> sum) {
        return __builtin_convertvector(sum, Vector<float>);
      };
      const Vector<float, 4> totals =
          SumEach(as_float(sums[r][0]), as_float(sums[r][1]),
                  as_float(sums[r][2]), as_float(sums[r][3]));
      double sum[4];
      DENSEGCRF_UNROLL
      for (int c = 0; c < 4; ++c) {
        sum[c] = out[c] + totals[c] * (left_units[r] * right_units[c]);
      }
      __builtin_memcpy(out, sum, sizeof sum);
    }
  }
}

template <typename Format, typename T>
void AddGram(const Chunk<T>& a, void* scratch, double* gram, int stride) {
  using Word = typename Format::Word;
  constexpr int kStride = kPackedStride<Format>;
  constexpr int kColumnsPerVector = kLanes<Word> * Format::kColumnsPerWord;
  // This many rows stay in the first-level cache while the others stream by.
  constexpr int kPanel = 16384 / (kStride * sizeof(Word) - kPackedRowPadding);
  const int words =
      (a.columns + kColumnsPerVector - 1) / kColumnsPerVector * kLanes<Word>;
  Word* packed = static_cast<Word*>(scratch);
  double units[kMaxDirectDimension + kMaxTileRows];
  for (int row = 0; row < a.rows; ++row) {
    units[row] = Format::Pack(a.data + row * a.stride, a.columns, words,
                              packed + row * kStride);
  }
  for (int row = a.rows; row < a.rows + kMaxTileRows; ++row) {
    units[row] = 0;
    __builtin_memset(packed + row * kStride, 0, words * sizeof(Word));
  }
  for (int panel = 0; panel < a.rows; panel += kPanel) {
    const int end = panel + kPanel < a.rows ? panel + kPanel : a.rows;
    for (int i = 0; i < end; i += Format::kTileRows) {
      for (int j = i > panel ? i / 4 * 4 : panel; j < end; j += 4) {
        AddTile<Format>(packed + i * kStride, packed + j * kStride, words,
                        units + i, units + j, gram + Index{i} * stride + j,
                        stride);
      }
    }
  }
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_GRAM_HPP_
