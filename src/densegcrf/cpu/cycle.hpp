// Conjugate gradients with a multigrid V-cycle as the preconditioner. Each lane
// of a vector is a label, so a link is read once for all of them.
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

// The sum of term(i), from the last i down. Blocks keep it accurate.
template <typename V, typename Term>
DENSEGCRF_INLINE V SumDown(int size, const Term& term) {
  V total{};
  for (int i = size; i > 0;) {
    V sum{};
    for (const int stop = i > 1024 ? i - 1024 : 0; i > stop;) sum += term(--i);
    total += sum;
  }
  return total;
}

// Solves roughly, between a Gauss-Seidel sweep and its mirror image. Memory
// holds b, then x, then the same for the next levels. Returns b'x.
template <typename V>
V Cycle(const LevelView* levels, V* b) {
  const LevelView level = levels[0];
  const int size = level.size, coarse_size = levels[1].size;
  V* x = b + size;
  const auto value = [x](int i) { return x[i]; };
  for (int i = 0; i < size; ++i) {
    x[i] = level.inverse[i] *
           Gather(b[i], level.links, level.starts + 2 * i, 1, value);
  }
  if (coarse_size > 0) {
    V* coarse = x + size;
    for (int i = 0; i < coarse_size; ++i) coarse[i] = V{};
    for (int i = 0; i < size; ++i) {
      // The sweep left only the later points' pulls unbalanced.
      const V residual =
          Gather(V{}, level.links, level.starts + 2 * i + 1, 1, value);
      const Link* end = level.parents + level.parent_starts[i + 1];
      for (const Link* parent = level.parents + level.parent_starts[i];
           parent < end; ++parent) {
        coarse[parent->to] += parent->weight * residual;
      }
    }
    Cycle(levels + 1, coarse);
    for (int i = 0; i < size; ++i) {
      const Link* end = level.parents + level.parent_starts[i + 1];
      V sum = x[i];
      for (const Link* parent = level.parents + level.parent_starts[i];
           parent < end; ++parent) {
        sum += parent->weight * coarse[coarse_size + parent->to];
      }
      x[i] = sum;
    }
  }
  return SumDown<V>(size, [&](int i) {
    x[i] = level.inverse[i] *
           Gather(b[i], level.links, level.starts + 2 * i, 2, value);
    return b[i] * x[i];
  });
}

template <int kCount>
int SolveLanes(const Hierarchy& hierarchy, float* memory, float target,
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
  V energy = Cycle(hierarchy.levels, r);
  for (int i = 0; i < size; ++i) x[i] = V{}, p[i] = z[i];
  for (int step = 1;; ++step) {
    // z = H p, from differences, so that large weights don't cancel.
    const V curvature = SumDown<V>(size, [&](int i) {
      const V own = p[i];
      z[i] = Gather(ground[i] * own, level.links, level.starts + 2 * i, 2,
                    [&](int to) { return own - p[to]; });
      return own * z[i];
    });
    const V alpha = ratio(energy, curvature);
    const float gap = norm(SumDown<V>(size, [&](int i) {
      r[i] -= alpha * z[i];
      return r[i] * r[i];
    }));
    if (!(gap > target) || step == max_steps) {
      for (int i = 0; i < size; ++i) x[i] += alpha * p[i];
      return step;
    }
    const V last_energy = energy;
    energy = Cycle(hierarchy.levels, r);
    const V beta = ratio(energy, last_energy);
    // Rounding x leaves a gap of about this, which no further step removes.
    const float floor = 0x1p-24f * norm(SumDown<V>(size, [&](int i) {
                          x[i] += alpha * p[i];
                          p[i] = z[i] + beta * p[i];
                          const V term = x[i] * (1 / level.inverse[i]);
                          return term * term;
                        }));
    if (floor > target) target = floor;
  }
}

// Memory holds vectors of `lanes` floats: x, a direction, and then what Cycle()
// needs, which starts with the right-hand side.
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
