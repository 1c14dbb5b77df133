// AA' for one chunk. BLAS is slow on so short and wide a matrix.
//
// The rows of A are contiguous, so a tile of the result is a few rows' dot
// products with four others, each summed in a register.
#ifndef DENSEGCRF_CPU_GRAM_HPP_
#define DENSEGCRF_CPU_GRAM_HPP_

#include "gram_formats.hpp"
#include "kernels.hpp"
#include "passes.hpp"
#include "simd.hpp"

namespace densegcrf {
namespace {

template <typename Format, typename Word = typename Format::Word>
constexpr int kPackedStride = kChunk / Format::kStepColumns * kLanes<Word> +
                              kPackedRowPadding / sizeof(Word);

// Adds the products of kTileRows packed rows with four others to out.
template <typename Format, typename Word = typename Format::Word>
DENSEGCRF_INLINE void AddTile(const Word* left, const Word* right, int steps,
                              const double* left_units,
                              const double* right_units, double* __restrict out,
                              int stride) {
  constexpr int kRows = Format::kTileRows, kStride = kPackedStride<Format>;
  Vector<Word> sums[kRows][4] = {};
  for (const Word* end = left + steps * kLanes<Word>; left != end;
       left += kLanes<Word>, right += kLanes<Word>) {
    Vector<Word> held[kRows];
    DENSEGCRF_UNROLL
    for (int r = 0; r < kRows; ++r)
      held[r] = InRegister(Load(left + r * kStride));
    DENSEGCRF_UNROLL
    for (int c = 0; c < 4; ++c) {
      const auto other = InRegister(Load(right + c * kStride));
      DENSEGCRF_UNROLL
      for (int r = 0; r < kRows; ++r)
        sums[r][c] = Format::Add(sums[r][c], held[r], other);
    }
  }
  DENSEGCRF_UNROLL
  for (int r = 0; r < kRows; ++r, out += stride) {
    if constexpr (std::is_same<Word, double>::value) {
      DENSEGCRF_UNROLL
      for (int c = 0; c < 4; ++c) out[c] += Reduce<double>(sums[r][c], kAdd);
    } else {
      const Vector<float, 4> totals =
          SumEach(Format::Finish(sums[r][0]), Format::Finish(sums[r][1]),
                  Format::Finish(sums[r][2]), Format::Finish(sums[r][3]));
      DENSEGCRF_UNROLL
      for (int c = 0; c < 4; ++c) {
        out[c] += totals[c] * (left_units[r] * right_units[c]);
      }
    }
  }
}

template <typename Format, typename T>
void ProjectAndAddGram(const Chunk<T>& a, const T* v, double* av,
                       Statistics* statistics, void* scratch, double* gram,
                       int stride) {
  using Word = typename Format::Word;
  constexpr int kStride = kPackedStride<Format>;
  const int steps =
      (a.columns + Format::kStepColumns - 1) / Format::kStepColumns;
  Word* packed = static_cast<Word*>(scratch);
  double units[kMaxDirectDimension + kMaxTileRows];
  const auto pack = [&](int row) {
    units[row] = Format::Pack(a.data + row * a.stride, a.columns, steps,
                              packed + row * kStride);
  };
  ProjectAndVisit(
      a, v, av, statistics,
      [](const void* context, int row) {
        (*static_cast<const decltype(pack)*>(context))(row);
      },
      &pack);
  for (int row = a.rows; row < a.rows + kLarger(Format::kTileRows, 4) - 1;
       ++row) {
    units[row] = 0;
    __builtin_memset(packed + row * kStride, 0,
                     steps * kLanes<Word> * sizeof(Word));
  }
  // This many rows stay in the first-level cache while the others stream by.
  const int panel_rows =
      kLarger(4, int{16384 / sizeof(Word)} / (steps * kLanes<Word>) / 4 * 4);
  for (int panel = 0; panel < a.rows; panel += panel_rows) {
    const int end = panel + panel_rows < a.rows ? panel + panel_rows : a.rows;
    for (int i = 0; i < end; i += Format::kTileRows) {
      for (int j = i > panel ? i / 4 * 4 : panel; j < end; j += 4) {
        AddTile<Format>(packed + i * kStride, packed + j * kStride, steps,
                        units + i, units + j, gram + Index{i} * stride + j,
                        stride);
      }
    }
  }
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_GRAM_HPP_
