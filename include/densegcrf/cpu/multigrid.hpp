// Conjugate gradients on a ScreenedLaplacian, preconditioned by classical
// algebraic multigrid (Ruge and Stueben, 1987). The coarse points follow the
// weights, so thin regions and islands are coarsened like any others.
//
// With 4 neighbours, the odd squares of a chessboard are first eliminated
// exactly, and the steps run on the even ones alone.
//
// It works in float, whatever T is: the caller refines its answer.
#ifndef DENSEGCRF_CPU_MULTIGRID_HPP_
#define DENSEGCRF_CPU_MULTIGRID_HPP_

#include <cstdint>
#include <vector>

#include "densegcrf/cpu/huge_pages.hpp"
#include "densegcrf/sparse/problem.hpp"

namespace densegcrf {

struct Link {
  int to;
  float weight;
};

// Four links. Spare ones repeat another's end, with the weight 0.
struct Links {
  int to[4];
  float weight[4];
};

// Where a band of the image starts, among the points that the next level keeps
// and among the others. Links join only the same band or neighbouring ones.
struct Band {
  int kept, other;
};

// One level, as the kernels read it. Its points are in the order of the first
// sweep: those that the next level keeps, and then the others.
struct LevelView {
  int size;
  int band_count;
  const Band* bands;  // And one more, for their end.
  // Point i's links to earlier points start at 2 i, and to later ones at
  // 2 i + 1. A link's weight is minus the matrix's entry.
  const std::uint32_t* starts;
  const Links* links;
  const float* inverse;  // Of the diagonal.
  // What each point is interpolated from, in the next level. Kept point i has
  // one parent, at parents[i].
  const std::uint32_t* parent_starts;
  const Link* parents;
};

struct Hierarchy {
  static constexpr int kMaxLevels = 40;
  LevelView levels[kMaxLevels + 1];  // They end with one of size 0.
  const float* ground;               // The first level's row sums.
};

// What a Hierarchy points to.
struct Levels {
  // coarsening.cpp has this.
  template <typename T>
  void Build(const ScreenedLaplacian<T>& matrix);

  struct Level {
    HugeBuffer<std::uint32_t> starts, parent_starts;
    std::vector<Band> bands;
    HugeBuffer<Links> links;
    HugeBuffer<Link> parents;
    HugeBuffer<float> inverse;
  };

  std::vector<Level> levels;
  HugeBuffer<int> pixels;  // Of the first level's points.
  HugeBuffer<float> ground;
  Hierarchy hierarchy;
};

template <typename T>
class CpuSparseBackend;

template <typename T>
class Multigrid {
 public:
  struct Scratch {
    HugeBuffer<float> vectors;
    HugeBuffer<T> plane;
  };

  // The most planes to give Solve(): one for each lane of a vector.
  static int MaxPlanes(const SparseShape& shape);

  void Prepare(const ScreenedLaplacian<T>& matrix);

  // Solves H x = r for each plane, until the residual's norm is below `target`,
  // or below what rounding x leaves. Returns the number of steps.
  int Solve(CpuSparseBackend<T>& backend, Scratch& scratch, int planes,
            const T* r, T* x, double target, int max_steps) const;

 private:
  int SolveKept(Scratch& scratch, int planes, const T* r, T* x, double target,
                int max_steps) const;

  ScreenedLaplacian<T> h_;
  HugeBuffer<T> odd_;  // 1 on the odd squares, and 0 on the even ones.
  Levels levels_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_MULTIGRID_HPP_
