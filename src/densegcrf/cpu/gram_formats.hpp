// The forms in which rows of A are packed and multiplied, for AA'. Each has:
//
//   Word        what a vector's lanes hold, and what sums are kept in
//   Pack()      fills `steps` vectors, and returns what one unit in them is
//   worth Add()       adds two vectors' products to a sum Finish()    gives a
//   sum's lanes in floating point
#ifndef DENSEGCRF_CPU_GRAM_FORMATS_HPP_
#define DENSEGCRF_CPU_GRAM_FORMATS_HPP_

#include "kernels.hpp"
#include "simd.hpp"

namespace densegcrf {
namespace {

// The rows as they are, in float or double.
template <typename Real>
struct RealFormat {
  using Word = Real;
  static constexpr int kStepColumns = kLanes<Word>;
  static constexpr int kTileRows = kRegisters == 32 ? 6 : 3;

  template <typename T>
  static double Pack(const T* __restrict row, int columns, int steps,
                     Word* __restrict out) {
    for (int j = 0; j < columns; ++j) out[j] = row[j];
    for (int j = columns; j < steps * kStepColumns; ++j) out[j] = 0;
    return 1;
  }

  static DENSEGCRF_INLINE Vector<Word> Add(Vector<Word> sum, Vector<Word> a,
                                           Vector<Word> b) {
    return sum + a * b;
  }
  static DENSEGCRF_INLINE Vector<Word> Finish(Vector<Word> sum) { return sum; }
};

#ifdef __SSE2__
// The rows rounded to int16, which multiply at up to twice the rate of floats.
// Each row of a chunk is scaled so that the entries in any one lane have a
// squared norm below 2^31. By Cauchy-Schwarz, no lane's sum can then overflow.
struct Int16Format {
  using Word = std::uint32_t;
  static constexpr int kStepColumns = 2 * kLanes<Word>;
  static constexpr int kTileRows = kRegisters == 32 ? 6 : 2;

  static double Pack(const float* row, int columns, int steps, Word* out) {
    const int whole = columns / kStepColumns;
    alignas(64) float last[kStepColumns];
    if (whole < steps) {
      RealFormat<float>::Pack(row + whole * kStepColumns,
                              columns % kStepColumns, 2, last);
    }
    const auto for_each_step = [&](const auto& visit) {
      const auto load = [&](const float* entries, int step) {
        visit(Load(entries), Load(entries + kLanes<float>), step);
      };
#pragma GCC unroll 2
      for (int step = 0; step < whole; ++step)
        load(row + step * kStepColumns, step);
      if (whole < steps) load(last, whole);
    };

    Vector<float> squares = {}, peaks = {};
    for_each_step([&](Vector<float> low, Vector<float> high, int) {
      const Vector<float> pair = low * low + high * high;
      squares += pair;
      peaks = kLarger(pair, peaks);
    });
    constexpr float kPeakWeight =
        1.f * kInt16Norm * kInt16Norm / (32760.f * 32760.f);
    const float bound =
        Reduce<float>(kLarger(peaks * kPeakWeight, squares), kLarger);
    const float scale = kInt16Norm / __builtin_sqrtf(bound + 1e-36f);

    // Adding this rounds to an integer, and leaves it in the low bits.
    constexpr float kRounder = 0x1.8p23f;
    for_each_step([&](Vector<float> low, Vector<float> high, int step) {
      Store((Vector<Word>(low * scale + kRounder) & 0xffff) |
                Vector<Word>(high * scale + kRounder) << 16,
            out + step * kLanes<Word>);
    });
    return 1 / double{scale};
  }

  static DENSEGCRF_INLINE Vector<Word> Add(Vector<Word> sum, Vector<Word> a,
                                           Vector<Word> b) {
    return AddPairProducts(sum, a, b);
  }

  static DENSEGCRF_INLINE Vector<float> Finish(Vector<Word> sum) {
    return __builtin_convertvector(Vector<std::int32_t>(InRegister(sum)),
                                   Vector<float>);
  }
};
#endif

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_GRAM_FORMATS_HPP_
