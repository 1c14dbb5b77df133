// The kernels that stream through the general sparse G-CRF's weights.
//
// They take a tile of the L x L block at a time, through a run of pixels. Each
// weight is read once, for both of its ends, and the tile's few planes are
// streams that the processor prefetches.
#ifndef DENSEGCRF_CPU_EDGES_HPP_
#define DENSEGCRF_CPU_EDGES_HPP_

#include "densegcrf/sparse/edge.hpp"
#include "kernels.hpp"
#include "simd.hpp"

namespace densegcrf {
namespace {

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// kCount entries, which is a whole vector of V or one.
template <typename V, int kCount, typename T>
DENSEGCRF_INLINE Vector<V, kCount> LoadSome(const T* from) {
  if constexpr (kCount == 1) {
    return Vector<V, 1>{*from};
  } else {
    return LoadAs<V>(from);
  }
}

template <typename V, int kCount>
DENSEGCRF_INLINE void AddTo(Vector<V, kCount> value, V* to) {
  Store<V, kCount>(Load<V, kCount>(to) + value, to);
}

// value, with its sign flipped wherever w's sign bit is set.
template <typename V, int kCount>
DENSEGCRF_INLINE Vector<V, kCount> TimesSign(Vector<V, kCount> value,
                                             Vector<V, kCount> w) {
  using Word = std::conditional_t<sizeof(V) == 4, std::uint32_t, std::uint64_t>;
  using Bits = Vector<Word, kCount>;
  constexpr Word kSign = Word{1} << (8 * sizeof(V) - 1);
  return Vector<V, kCount>(Bits(value) ^ (Bits(w) & kSign));
}

// Calls visit(rows, columns, lanes, l, m, pixel, repeated) on tiles that start
// at row l and column m. The first three are compile-time counts. A run's last
// vector is moved back to fit, so that its first lanes may be `repeated`.
template <typename V, int kRows, int kColumns, typename T, typename Visit>
DENSEGCRF_INLINE void ForEachTile(const Run<T>& run, const Visit& visit) {
  const Index last = run.count - kLanes<V>;
  if (last < 0) {
    constexpr Constant<1> kOne;
    for (Index i = 0; i < run.count * run.labels * run.labels; ++i) {
      visit(kOne, kOne, kOne, i / run.count / run.labels,
            i / run.count % run.labels, i % run.count, 0);
    }
    return;
  }
  ForEachBlock<kRows>(run.labels, [&](auto rows, int l) {
    ForEachBlock<kColumns>(run.labels, [&](auto columns, int m) {
      for (Index next = 0; next < run.count; next += kLanes<V>) {
        const Index pixel = next < last ? next : last;
        visit(rows, columns, Constant<kLanes<V>>{}, l, m, pixel, next - pixel);
      }
    });
  });
}

// A vector from entry 16 - n has n zeros, and then ones.
template <typename V>
constexpr V kStep[32] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                         1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

// Loads weights, and prefetches those that the same stream needs soon.
template <typename V, int kCount, typename T>
DENSEGCRF_INLINE Vector<V, kCount> LoadWeights(const T* from) {
  __builtin_prefetch(reinterpret_cast<const void*>(
      reinterpret_cast<std::uintptr_t>(from) + 6 * kLineBytes));
  return LoadSome<V, kCount>(from);
}

// Goes through planes. Left to itself, the compiler keeps a pointer for each
// plane of a tile, and must then load every one from the stack.
template <typename U>
class Walk {
 public:
  DENSEGCRF_INLINE Walk(U* first, Index step) : at_(first), step_(step) {}
  DENSEGCRF_INLINE U* Next() {
    asm("" : "+r"(at_));
    U* now = at_;
    at_ += step_;
    return now;
  }

 private:
  U* at_;
  Index step_;
};

// Adds Pull() to the sums at both ends of each edge; or |w|, without kPulls,
// when x is never read.
template <bool kPulls, typename T, typename V>
__attribute__((flatten)) void AddToEnds(Run<T> run, const V* x, V* sums,
                                        Index stride) {
  ForEachTile<V, 4, 4>(run, [=](auto rows, auto columns, auto lanes, int l,
                                int m, Index pixel, Index repeated) {
    constexpr int kRows = decltype(rows)::value;
    constexpr int kColumns = decltype(columns)::value;
    constexpr int kCount = decltype(lanes)::value;
    using Values = Vector<V, kCount>;
    const Values inside = LoadSome<V, kCount>(run.inside + pixel) *
                          Load<V, kCount>(kStep<V> + 16 - repeated);
    const Index end = pixel + run.offset;
    Walk<const T> column(run.weights + run.Plane(l, m) + pixel, run.pixels);
    Walk<const V> x_starts(x + l * run.pixels + pixel, run.pixels);
    Walk<const V> x_ends(x + m * run.pixels + end, run.pixels);
    Walk<V> to_starts(sums + l * stride + pixel, stride);
    Walk<V> to_ends(sums + m * stride + end, stride);
    Values starts[kRows] = {}, start_sums[kRows] = {};
    DENSEGCRF_UNROLL
    for (int r = 0; r < kRows * kPulls; ++r) {
      starts[r] = inside * Load<V, kCount>(x_starts.Next());
    }
    DENSEGCRF_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      Values other = {}, end_sum = {};
      if (kPulls) other = inside * Load<V, kCount>(x_ends.Next());
      const T* weights = column.Next();
      DENSEGCRF_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Values w = LoadWeights<V, kCount>(weights + run.Plane(r, 0));
        const Values size = TimesSign<V, kCount>(w, w);
        const Values stretch =
            kPulls ? starts[r] + TimesSign<V, kCount>(other, w) : inside;
        start_sums[r] += size * stretch;
        end_sum += (kPulls ? w : size) * stretch;
      }
      AddTo<V, kCount>(end_sum, to_ends.Next());
    }
    DENSEGCRF_UNROLL
    for (int r = 0; r < kRows; ++r) {
      AddTo<V, kCount>(start_sums[r], to_starts.Next());
    }
  });
}

template <typename T>
__attribute__((flatten)) void WriteSlopes(Run<T> run, const double* x,
                                          const double* g, T* out) {
  ForEachTile<double, 2, 4>(run, [=](auto rows, auto columns, auto lanes, int l,
                                     int m, Index pixel, Index) {
    constexpr int kRows = decltype(rows)::value;
    constexpr int kCount = decltype(lanes)::value;
    using Values = Vector<double, kCount>;
    const auto load = [&](const auto* from) {
      return LoadSome<double, kCount>(from + pixel);
    };
    const Values factor = -load(run.inside);
    Values x_starts[kRows], g_starts[kRows];
    DENSEGCRF_UNROLL
    for (int r = 0; r < kRows; ++r) {
      x_starts[r] = load(x + (l + r) * run.pixels);
      g_starts[r] = factor * load(g + (l + r) * run.pixels);
    }
    DENSEGCRF_UNROLL
    for (int c = 0; c < decltype(columns)::value; ++c) {
      const Index end = (m + c) * run.pixels + run.offset;
      const Values x_end = load(x + end), g_end = factor * load(g + end);
      DENSEGCRF_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Index plane = run.Plane(l + r, m + c);
        const Values slope =
            Slope(LoadWeights<double, kCount>(run.weights + plane + pixel),
                  x_starts[r], x_end, g_starts[r], g_end);
        Store<T, kCount>(__builtin_convertvector(slope, Vector<T, kCount>),
                         out + plane + pixel);
      }
    }
  });
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_EDGES_HPP_
