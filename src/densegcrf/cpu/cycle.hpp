// Conjugate gradients with a multigrid V-cycle as the preconditioner. Each lane
// of a vector is a label, so a link is read once for all of them.
//
// A large grid is bound by memory. So passes that follow each other run
// together, each a band behind the last, and find their data still in cache.
#ifndef DENSEGCRF_CPU_CYCLE_HPP_
#define DENSEGCRF_CPU_CYCLE_HPP_

#include "densegcrf/cpu/multigrid.hpp"
#include "simd.hpp"

namespace densegcrf {
namespace {

// Far from its sources a solution decays to subnormal numbers, which are slow.
class FlushToZero {
#ifdef __SSE2__
 public:
  FlushToZero() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
  ~FlushToZero() { _mm_setcsr(saved_); }

 private:
  const unsigned saved_ = _mm_getcsr();
#endif
};

// sum + the weighted value(end) of the links from range[0] to range[count].
template <typename V, typename Value>
DENSEGCRF_INLINE V Gather(V sum, const Links* links, const std::uint32_t* range,
                          int count, const Value& value) {
  const Links* end = links + range[count];
  for (const Links* at = links + range[0]; at < end; ++at) {
    sum +=
        (at->weight[0] * value(at->to[0]) + at->weight[1] * value(at->to[1])) +
        (at->weight[2] * value(at->to[2]) + at->weight[3] * value(at->to[3]));
  }
  return sum;
}

// The bands' many short streams defeat the processor's own prefetching.
constexpr int kAhead = 40;

template <typename V>
DENSEGCRF_INLINE void PrefetchRow(const LevelView& level, int i, int ahead,
                                  const V* b, const V* x) {
  Prefetch(b, i + ahead);
  Prefetch(x, i + ahead);
  Prefetch(level.links, std::int64_t{level.starts[2 * i]} + 2 * ahead);
  Prefetch(level.links, std::int64_t{level.starts[2 * i]} + 2 * ahead + 2);
  Prefetch(level.parents, std::int64_t{level.parent_starts[i]} + 4 * ahead);
}

enum Points { kKept = 1, kOthers = 2, kBoth = 3 };

// The sum of visit(i) over some of a band's points, if there is such a band.
template <typename V, int kPoints, bool kBackwards = false, typename Visit>
DENSEGCRF_INLINE V ForBand(const LevelView& level, int band,
                           const Visit& visit) {
  V sum{};
  if (band < 0 || band >= level.band_count) return sum;
  const Band first = level.bands[band], end = level.bands[band + 1];
  const auto run = [&](int from, int to) {
    for (int i = from; i < to; ++i)
      sum += visit(kBackwards ? from + to - 1 - i : i);
  };
  if (kPoints & kKept) run(first.kept, end.kept);
  if (kPoints & kOthers) run(first.other, end.other);
  return sum;
}

// A Gauss-Seidel sweep from x = 0, whose residual becomes the next level's b.
// Memory holds b, then x, then the same for the next levels. If kAdvance, it
// first takes alpha times the old x from b. Returns b'b.
template <bool kAdvance, typename V>
__attribute__((flatten, noinline)) V Descend(const LevelView level, V* b,
                                             V alpha) {
  V *x = b + level.size, *coarse = x + level.size;
  const auto value = [x](int i) { return x[i]; };
  const auto relax = [&](int i) {
    PrefetchRow(level, i, kAhead, b, x);
    if (kAdvance) b[i] -= alpha * x[i];
    const V side = b[i];
    x[i] = level.inverse[i] *
           Gather(side, level.links, level.starts + 2 * i, 1, value);
    return side * side;
  };
  V squares{};
  for (int band = 0; band < level.band_count + 2; ++band) {
    squares += ForBand<V, kKept>(level, band, [&](int i) {
      Prefetch(coarse, level.parents[i].to + kAhead);
      coarse[level.parents[i].to] = V{};
      return relax(i);
    });
    squares += ForBand<V, kOthers>(level, band - 1, relax);
    ForBand<V, kBoth>(level, band - 2, [&](int i) {
      // The sweep left only the later points' pulls unbalanced.
      const V residual =
          Gather(V{}, level.links, level.starts + 2 * i + 1, 1, value);
      const Link* end = level.parents + level.parent_starts[i + 1];
      for (const Link* parent = level.parents + level.parent_starts[i];
           parent < end; ++parent) {
        coarse[parent->to] += parent->weight * residual;
      }
      return V{};
    });
  }
  return squares;
}

// Ends the cycle that Descend() began: solves the next level roughly, adds its
// x, and sweeps in the opposite order. Returns b'x.
template <typename V>
__attribute__((flatten, noinline)) V Ascend(const LevelView* levels, V* b) {
  const LevelView level = levels[0];
  V *x = b + level.size, *coarse = x + level.size;
  if (levels[1].size > 0) {
    Descend<false>(levels[1], coarse, V{});
    Ascend(levels + 1, coarse);
  }
  coarse += levels[1].size;
  const auto relax = [&](int i) {
    x[i] = level.inverse[i] * Gather(b[i], level.links, level.starts + 2 * i, 2,
                                     [x](int to) { return x[to]; });
    return b[i] * x[i];
  };
  V energy{};
  for (int band = level.band_count - 1; band >= -2; --band) {
    ForBand<V, kBoth, true>(level, band, [&](int i) {
      if (i < levels[1].size) Prefetch(coarse, level.parents[i].to - kAhead);
      const Link* end = level.parents + level.parent_starts[i + 1];
      PrefetchRow(level, i, -kAhead, b, x);
      V sum = x[i];
      for (const Link* parent = level.parents + level.parent_starts[i];
           parent < end; ++parent) {
        sum += parent->weight * coarse[parent->to];
      }
      x[i] = sum;
      return V{};
    });
    energy += ForBand<V, kOthers, true>(level, band + 1, relax);
    energy += ForBand<V, kKept, true>(level, band + 2, relax);
  }
  return energy;
}

template <int kCount>
__attribute__((flatten)) int SolveLanes(const Hierarchy& hierarchy,
                                        float* memory, float target,
                                        int max_steps) {
  using V = Vector<float, kCount>;
  const LevelView level = hierarchy.levels[0];
  const float* ground = hierarchy.ground;
  const int size = level.size;
  V* x = reinterpret_cast<V*>(memory);
  V *p = x + size, *r = p + size, *z = r + size;
  const auto ratio = [](V a, V b) { return b > 0 ? a / b : V{}; };
  const auto norm = [](V squares) {
    return __builtin_sqrtf(Fold<1, float, kCount>(squares, kAdd)[0]);
  };
  V alpha{}, energy{};
  Descend<false>(level, r, alpha);
  for (int step = 1;; ++step) {
    const V last_energy = energy;
    energy = Ascend(hierarchy.levels, r);
    const V beta = ratio(energy, last_energy);
    V terms{}, curvature{};
    for (int band = 0; band <= level.band_count; ++band) {
      // x takes the last step only now, when p is read anyway.
      terms += ForBand<V, kBoth>(level, band, [&](int i) {
        PrefetchRow(level, i, kAhead, p, z);
        Prefetch(x, i + kAhead);
        x[i] = step == 1 ? V{} : x[i] + alpha * p[i];
        p[i] = step == 1 ? z[i] : z[i] + beta * p[i];
        const V term = x[i] * (1 / level.inverse[i]);
        return term * term;
      });
      // z = H p, from differences, so that large weights don't cancel.
      curvature += ForBand<V, kBoth>(level, band - 1, [&](int i) {
        const V own = p[i];
        z[i] = Gather(ground[i] * own, level.links, level.starts + 2 * i, 2,
                      [&](int to) { return own - p[to]; });
        return own * z[i];
      });
    }
    alpha = ratio(energy, curvature);
    const float gap = norm(Descend<true>(level, r, alpha));
    // Rounding x leaves a gap of a few times 2^-24 |diag(H) x|. Stopping one
    // step short of that took the fewest steps, counting the caller's restart.
    const float floor = 0x1p-20f * norm(terms);
    if (!(gap > target && gap > floor) || step == max_steps) {
      for (int i = 0; i < size; ++i) x[i] += alpha * p[i];
      return step;
    }
  }
}

// Memory holds vectors of `lanes` floats: x, a direction, and then what
// Descend() needs, which starts with the right-hand side.
int SolveByMultigrid(const Hierarchy& hierarchy, int lanes, float* memory,
                     float target, int max_steps) {
  [[maybe_unused]] const FlushToZero flush;
  constexpr int kWidest = kLanes<float>, kMiddle = kWidest < 8 ? kWidest : 8;
  const auto solve = lanes == 4   ? SolveLanes<4>
                     : lanes == 8 ? SolveLanes<kMiddle>
                                  : SolveLanes<kWidest>;
  return solve(hierarchy, memory, target, max_steps);
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_CYCLE_HPP_
