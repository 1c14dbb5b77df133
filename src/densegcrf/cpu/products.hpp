// Matrix products for the factored solver. Sums are in V, and the right matrix,
// of type T, is widened as it is loaded.
#ifndef DENSEGCRF_CPU_PRODUCTS_HPP_
#define DENSEGCRF_CPU_PRODUCTS_HPP_

#include "kernels.hpp"
#include "passes.hpp"
#include "simd.hpp"

namespace densegcrf {
namespace {

constexpr int kMixRows = 6, kMixVectors = kRegisters / 8;
constexpr int kDotRows = kRegisters == 32 ? 6 : 3;

// Cuts the rows into as few groups of at most kMost as it can, of nearly one
// size, since a small tile is slow. Calls visit(count, first) on each, where
// count is a compile-time constant.
template <int kMost, typename Visit>
DENSEGCRF_INLINE void WithCount(int count, int first, const Visit& visit) {
  if (count == kMost) return visit(std::integral_constant<int, kMost>{}, first);
  if constexpr (kMost > 1) WithCount<kMost - 1>(count, first, visit);
}

template <int kMost, typename Visit>
DENSEGCRF_INLINE void ForEachGroup(int rows, const Visit& visit) {
  for (int first = 0, left = (rows + kMost - 1) / kMost; left > 0; --left) {
    const int count = (rows - first + left - 1) / left;
    WithCount<kMost>(count, first, visit);
    first += count;
  }
}

// Spreads prefetches evenly over some tiles.
class Prefetcher {
 public:
  DENSEGCRF_INLINE Prefetcher(const Upcoming& upcoming, int tiles)
      : row_(static_cast<const char*>(upcoming.data)),
        stride_(upcoming.stride),
        rows_(upcoming.rows),
        lines_(upcoming.width / kLineBytes + 1),
        share_(rows_ ? (rows_ * lines_ + tiles) / (tiles + 1) + 1 : 0) {}

  DENSEGCRF_INLINE void Advance() {
    for (int left = share_; left > 0 && rows_ > 0;) {
      const int end = line_ + left < lines_ ? line_ + left : lines_;
      left -= end - line_;
      for (; line_ < end; ++line_) Prefetch(row_, line_ * kLineBytes);
      if (line_ == lines_) {
        line_ = 0;
        if (--rows_) row_ += stride_;
      }
    }
  }

 private:
  const char* row_;
  Index stride_;
  int rows_, lines_, share_, line_ = 0;
};

template <int kRows, int kVectors, typename T, typename V>
DENSEGCRF_INLINE void MixTile(const Mixing<T, V>& m, const V* left,
                              const T* right, bool accumulate, V* out,
                              Index out_stride) {
  Vector<V> sums[kRows][kVectors] = {};
  const Index row_step = m.row_step, depth_step = m.depth_step;
  const Index stride = m.right.stride;
  int depth = m.depth;
  do {
    Vector<V> held[kVectors];
    DENSEGCRF_UNROLL
    for (int v = 0; v < kVectors; ++v)
      held[v] = InRegister(LoadAs<V>(right + v * kLanes<V>));
    DENSEGCRF_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const V weight = left[r * row_step];
      DENSEGCRF_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] += weight * held[v];
    }
    left += depth_step;
    right += stride;
  } while (--depth);
  DENSEGCRF_UNROLL
  for (int r = 0; r < kRows; ++r, out += out_stride) {
    DENSEGCRF_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      V* to = out + v * kLanes<V>;
      Store(accumulate ? Load(to) + sums[r][v] : sums[r][v], to);
    }
  }
}

template <int kRows, typename T, typename V>
DENSEGCRF_ONE_COPY void MixRows(const Mixing<T, V>& m, int first,
                                Prefetcher& prefetcher) {
  constexpr int kVectors = kMixVectors, kWidth = kVectors * kLanes<V>;
  const V* left = m.left + first * m.row_step;
  const Index stride = m.out.stride;
  V* out = m.out.data + first * stride;
  int j = 0;
  for (; j + kWidth <= m.columns; j += kWidth) {
    prefetcher.Advance();
    MixTile<kRows, kVectors>(m, left, m.right.data + j, m.accumulate, out + j,
                             stride);
  }
  for (; j < m.columns; j += kLanes<V>) {
    V tile[kRows][kLanes<V>];
    MixTile<kRows, 1>(m, left, m.right.data + j, false, tile[0], kLanes<V>);
    const int count = m.columns - j < kLanes<V> ? m.columns - j : kLanes<V>;
#pragma GCC unroll 1
    for (int r = 0; r < kRows; ++r) {
      V* to = out + r * stride + j;
      if (count == kLanes<V> && !m.accumulate) {
        Store(Load(tile[r]), to);
        continue;
      }
#pragma GCC unroll 1
      for (int i = 0; i < count; ++i)
        to[i] = InRegister(tile[r][i]) + (m.accumulate ? to[i] : 0);
    }
  }
}

template <typename T, typename V>
void Mix(const Mixing<T, V>& m) {
  const int tiles =
      ((m.rows - 1) / kMixRows + 1) * (m.columns / (kMixVectors * kLanes<V>));
  Prefetcher prefetcher(m.upcoming, tiles);
  ForEachGroup<kMixRows>(m.rows, [&](auto count, int first) {
    MixRows<decltype(count)::value>(m, first, prefetcher);
  });
}

// out[c] += the sum of the lanes of sums[c].
DENSEGCRF_INLINE void AddTotals(const Vector<float> (&sums)[4], double* out) {
  const Vector<float, 4> totals = SumEach(sums[0], sums[1], sums[2], sums[3]);
  DENSEGCRF_UNROLL
  for (int c = 0; c < 4; ++c) out[c] += totals[c];
}

DENSEGCRF_INLINE void AddTotals(const Vector<double> (&sums)[4], double* out) {
  DENSEGCRF_UNROLL
  for (int c = 0; c < 4; c += 2) {
    Store<double, 2>(Load<double, 2>(out + c) + SumBoth(sums[c], sums[c + 1]),
                     out + c);
  }
}

template <int kRows, typename T, typename V>
DENSEGCRF_ONE_COPY void AddDotsTile(const Dotting<T, V>& d, int i, int j) {
  Vector<V> sums[kRows][4] = {};
  const Index left_stride = d.left.stride, right_stride = d.right.stride;
  const V* left = d.left.data + i * left_stride;
  const T* right = d.right.data + j * right_stride;
  const V* end = left + d.depth;
  do {
    Vector<V> held[kRows];
    DENSEGCRF_UNROLL
    for (int r = 0; r < kRows; ++r)
      held[r] = InRegister(Load(left + r * left_stride));
    DENSEGCRF_UNROLL
    for (int c = 0; c < 4; ++c) {
      const auto other = InRegister(LoadAs<V>(right + c * right_stride));
      DENSEGCRF_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][c] += held[r] * other;
    }
    left += kLanes<V>;
    right += kLanes<V>;
  } while (left != end);
  DENSEGCRF_UNROLL
  for (int r = 0; r < kRows; ++r)
    AddTotals(sums[r], d.out.data + (i + r) * d.out.stride + j);
}

template <typename T, typename V>
void AddDots(const Dotting<T, V>& d) {
  const int tiles = ((d.rows - 1) / kDotRows + 1) * (d.columns / 4);
  Prefetcher first(d.upcoming[0], tiles), second(d.upcoming[1], tiles);
  // A group of left rows stays in the first-level cache while the rest go by.
  ForEachGroup<kDotRows>(d.rows, [&](auto count, int i) {
    for (int j = d.upper ? i / 4 * 4 : 0; j < d.columns; j += 4) {
      first.Advance();
      second.Advance();
      AddDotsTile<decltype(count)::value>(d, i, j);
    }
  });
}

template <typename T, typename V>
void CopyRows(Rows<const T> from, int rows, int columns, int width,
              Rows<V> to) {
  for (int row = 0; row < rows; ++row) {
    const T* in = from.data + row * from.stride;
    V* out = to.data + row * to.stride;
    int j = 0;
    for (; j + kLanes<V> <= columns; j += kLanes<V>) {
      Store(LoadAs<V>(in + j), out + j);
    }
    for (int k = j; k < width; k += kLanes<V>) Store(Vector<V>{}, out + k);
    for (; j < columns; ++j) out[j] = InRegister(in[j]);
  }
}

template <typename T>
void InspectRows(Rows<const T> from, int rows, int width, Index number,
                 double* squares, Fingerprint* fingerprint) {
  const double* probe = kProbe<double>.weights;
  double sum = 0, magnitude = 0;
  for (int row = 0; row < rows; ++row) {
    const T* in = from.data + row * from.stride;
    Vector<double> squared[2] = {}, probed[2] = {};
    for (int j = 0; j < width; j += 2 * kDoubles) {
      DENSEGCRF_UNROLL
      for (int k = 0; k < 2; ++k) {
        const Vector<double> entries = LoadAs<double>(in + j + k * kDoubles);
        squared[k] += entries * entries;
        probed[k] += entries * Load(probe + j + k * kDoubles);
      }
    }
    const auto totals = SumBoth(squared[0] + squared[1], probed[0] + probed[1]);
    squares[row] += totals[0];
    sum += totals[1] * probe[row % kChunk];
    magnitude += __builtin_fabs(totals[1]);
  }
  fingerprint->sum += sum * probe[number % (kChunk - 3)];
  fingerprint->magnitude += magnitude;
}

template <typename T, typename V>
double FinishScores(int columns, V scale, V shift, const T* __restrict b,
                    V* __restrict wide, T* __restrict x) {
  for (int j = 0; j < columns; ++j) {
    x[j] = static_cast<T>(wide[j] = (b[j] - (wide[j] + shift)) * scale);
  }
  return Dot(columns, wide, wide);
}

template <typename T>
void AddSquares(int count, const T* __restrict in, double* __restrict sums) {
  for (int j = 0; j < count; ++j) sums[j] += double{in[j]} * in[j];
}

template <typename T>
void Weigh(const Chunk<T>& w, const double* y, double* out) {
  MultiplyRows<double>(w, {y}, w.distant, [&](int row, int, double product) {
    out[row] = product;
  });
}

template <typename T>
void Unweigh(const Chunk<T>& w, const double* z, double* u) {
  for (int j = 0; j < w.columns; ++j) u[j] = 0;
  SubtractRows(w, -1, z, u);
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_PRODUCTS_HPP_
