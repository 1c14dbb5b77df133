// Products with a ScreenedLaplacian, and its solver for a back end that has no
// multigrid.
#ifndef DENSEGCRF_SPARSE_LAPLACIAN_HPP_
#define DENSEGCRF_SPARSE_LAPLACIAN_HPP_

#include "densegcrf/conjugate_gradients.hpp"
#include "densegcrf/sparse/potts.hpp"

namespace densegcrf {

// Entries of H x. x must have margins, as the edges do.
template <typename T, typename V, int kDirections, bool kStacked>
struct LaplacianProduct {
  LaplacianProduct(const ScreenedLaplacian<T>& h, const V* x)
      : pulls{{h.edges, h.grid.pixels()},
              h.stride,
              h.grid,
              static_cast<V>(-h.scale),
              x},
        confidence(h.confidence),
        ground_scale(static_cast<V>(h.ground_scale)) {}
  DENSEGCRF_ELEMENTWISE V operator()(Index i) const {
    const Index pixel = pulls.edges.Pixel(i);
    return ground_scale * confidence[pixel] * pulls.x[i] +
           pulls.template From<0>(pixel, i);
  }

  PottsProduct<T, V, kDirections, kStacked> pulls;
  const T* confidence;
  V ground_scale;
};

// Calls function(directions), with their number as a compile-time constant.
template <typename Function>
auto WithDirections(const Grid& grid, const Function& function) {
  return grid.directions == 2   ? function(std::integral_constant<int, 2>{})
         : grid.directions == 4 ? function(std::integral_constant<int, 4>{})
                                : function(std::integral_constant<int, 6>{});
}

// Conjugate gradients on all planes as one system, preconditioned by the
// diagonal. cpu/multigrid.hpp says what the members do.
template <typename Backend, typename T>
class DiagonalSolver {
 public:
  using Scratch = ConjugateGradients<Backend>;

  static int MaxPlanes(const SparseShape& shape) { return shape.labels; }

  void Prepare(const ScreenedLaplacian<T>& matrix) { h_ = matrix; }

  int Solve(Backend& backend, Scratch& cg, int planes, T* r, T* x,
            double target, int max_steps) const {
    const Index pixels = h_.grid.pixels(), size = planes * pixels;
    cg.Reserve(size, h_.grid.reach());
    const auto apply = [&](const T* p, T* hp, Sums* curvature) {
      WithDirections(h_.grid, [&](auto directions) {
        using Product =
            LaplacianProduct<T, T, decltype(directions)::value, true>;
        backend.template Sum<T>(
            size, StoreProduct<T, Product>{Product(h_, p), p, hp}, curvature);
      });
    };
    return cg.Solve(backend, size, apply,
                    Jacobi<T, Plane<T, true>>{{h_.inverse, pixels}}, r, x,
                    target, max_steps);
  }

 private:
  ScreenedLaplacian<T> h_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_SPARSE_LAPLACIAN_HPP_
