// The Potts G-CRF: one weight for each edge, acting between different labels.
// With W the matrix of weights, and R the diagonal of its absolute row sums,
//
//     the mean over labels solves           lambda I + (L - 1) (R + W)
//     each label's deviation from it solves lambda I + R - W
//
// A solution is L + 1 planes: the mean, then the deviations. A GPU stacks all
// the deviations into one system. A CPU gives each plane to one thread, in
// whose cache it stays from the first step to the last.
//
// sparse/solver.hpp says what a variant's members are for.
#ifndef DENSEGCRF_SPARSE_POTTS_HPP_
#define DENSEGCRF_SPARSE_POTTS_HPP_

#include <cmath>
#include <type_traits>

#include "densegcrf/sparse/edge.hpp"
#include "densegcrf/sparse/problem.hpp"
#include "densegcrf/sparse/system.hpp"

namespace densegcrf {

// One plane, which a stack of planes reads again for each.
template <typename T, bool kStacked>
struct Plane {
  const T* data;
  Index pixels;
  DENSEGCRF_ELEMENTWISE Index Pixel(Index i) const {
    return kStacked ? i % pixels : i;
  }
  DENSEGCRF_ELEMENTWISE T operator[](Index i) const { return data[Pixel(i)]; }
};

// Entries of (I + |scale| R + scale W) x. The weights are zero wherever there
// is no edge, in a margin before each plane too, so no entry is a special case.
template <typename T, typename V, int kDirections, bool kStacked>
struct PottsProduct {
  Plane<T, kStacked> edges;
  Index stride;
  Grid grid;
  V scale;
  const V* x;
  DENSEGCRF_ELEMENTWISE V operator()(Index i) const {
    return x[i] + From<0>(edges.Pixel(i), i);
  }

  // The pulls of both edges in each direction from k on.
  template <int k>
  DENSEGCRF_ELEMENTWISE V From(Index pixel, Index i) const {
    const Index offset = grid.Offset(k);
    const T* w = edges.data + k * stride + pixel;
    const V both = Pull(scale * w[0], x[i], x[i + offset]) +
                   Pull(scale * w[-offset], x[i], x[i - offset]);
    if constexpr (k + 1 < kDirections) {
      return both + From<k + 1>(pixel, i);
    } else {
      return both;
    }
  }
};

// Adds |w| of the edges that start and end at each pixel.
template <typename T>
struct AddDegrees {
  const T* edges;
  Index offset;
  T* degree;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    degree[i] += std::fabs(edges[i]) + std::fabs(edges[i - offset]);
  }
};

inline Index WholeLines(Index count) { return (count + 15) / 16 * 16; }

// Copies direction k's weights behind a margin, and adds them to the degrees.
template <typename Backend, typename T>
void TakeEdges(Backend& backend, const Grid& grid, int k, Index margin,
               const T* weights, T* edges, T* degree) {
  const Index pixels = grid.pixels();
  backend.ForEach(margin, Zero<T>{edges - margin});
  backend.ForEach(pixels, ScaledCopy<T, T>{1, weights + k * pixels, edges});
  ZeroOutside(backend, grid, k, edges);
  backend.ForEach(pixels, AddDegrees<T>{edges, grid.Offset(k), degree});
}

// Entries of own * b + shared * mean.
template <typename T, bool kStacked>
struct PottsRightHandSide {
  double own;
  const T* b;
  double shared;
  Plane<double, kStacked> mean;
  DENSEGCRF_ELEMENTWISE double operator[](Index i) const {
    return own * b[i] + shared * mean[i];
  }
};

template <typename T, bool kStacked>
struct AddMean {
  const double* deviation;
  Plane<double, kStacked> mean;
  T* out;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    out[i] = static_cast<T>(deviation[i] + mean[i]);
  }
};

// Adds one plane's share of the gradient by w, in the system whose edges have
// the weights sign * w, and count `scale` times.
template <typename T>
struct AddSlopes {
  const T* w;
  double sign, scale;
  Index offset;
  const double* x;
  const double* g;
  double* sum;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    sum[i] -= sign * scale *
              Slope(sign * w[i], x[i], x[i + offset], g[i], g[i + offset]);
  }
};

template <typename Backend>
class SparsePotts {
 public:
  using T = typename Backend::Scalar;
  using Solver = SparseSystemSolver<Backend>;

  void Reshape(const SparseShape& shape, const Options& options) {
    shape_ = shape;
    options_ = options;
    grid_ = shape.grid();
    pixels_ = shape.pixels();
    margin_ = WholeLines(grid_.reach());
    stride_ = margin_ + WholeLines(pixels_);
    planes_.Reserve(stride_ * shape.batch * (grid_.directions + 2));
    sums_.Reserve(pixels_ * shape.batch * grid_.directions);
  }

  // The mean is system 0. It is the stiffest, and so had best start first.
  int systems() const { return 1 + shape_.labels / stack(); }
  Index solution_size() const { return shape_.size() + pixels_; }
  void Reserve(Solver& solver) const {
    solver.Reserve(stack() * pixels_, margin_);
  }

  bool TakeWeights(Backend& backend, Solver& solver, int image,
                   const T* weights) {
    T* degree = Inverse(image, true);
    backend.ForEach(pixels_, Zero<T>{degree});
    for (int k = 0; k < grid_.directions; ++k) {
      TakeEdges(backend, grid_, k, margin_, weights, Edges(image, k), degree);
    }
    const auto precondition = [&](bool mean) {
      return solver.Precondition(backend, pixels_, std::fabs(Scale(mean)),
                                 degree, Inverse(image, mean));
    };
    return precondition(false) && precondition(true);
  }

  void TakeRightHandSide(Backend& backend, int image, const T* b) {
    double* mean = Sum(image, 0);
    backend.ForEach(pixels_, Zero<double>{mean});
    for (int label = 0; label < shape_.labels; ++label) {
      backend.ForEach(pixels_, Accumulate<T>{1.0 / shape_.labels,
                                             b + label * pixels_, mean});
    }
  }

  Summary Solve(Backend& backend, Solver& solver, int image, int system,
                const T*, const T* b, double* solution) const {
    const auto solve = grid_.directions == 2   ? &SparsePotts::SolveWith<2>
                       : grid_.directions == 4 ? &SparsePotts::SolveWith<4>
                                               : &SparsePotts::SolveWith<6>;
    return (this->*solve)(backend, solver, image, system, b, solution);
  }

  void Write(Backend& backend, int, const double* solution, T* out) const {
    const Index size = stack() * pixels_;
    for (Index first = 0; first < shape_.size(); first += size) {
      backend.ForEach(size, AddMean<T, kStacked>{solution + pixels_ + first,
                                                 {solution, pixels_},
                                                 out + first});
    }
  }

  int gradient_parts() const { return grid_.directions; }
  void Differentiate(Backend& backend, int image, int k, const T*,
                     const double* x, const double* g, T* out) {
    const Index offset = grid_.Offset(k);
    const double labels = shape_.labels;
    double* sum = Sum(image, k);
    backend.ForEach(pixels_, Zero<double>{sum});
    for (Index first = 0; first < solution_size(); first += pixels_) {
      const bool mean = first == 0;
      backend.ForEach(pixels_ - offset,
                      AddSlopes<T>{Edges(image, k), mean ? 1.0 : -1.0,
                                   mean ? labels * (labels - 1) : 1, offset,
                                   x + first, g + first, sum});
    }
    backend.ForEach(pixels_, ScaledCopy<double, T>{1, sum, out + k * pixels_});
    ZeroOutside(backend, grid_, k, out + k * pixels_);
  }

 private:
  static constexpr bool kStacked = !Backend::kOnHost;

  int stack() const { return kStacked ? shape_.labels : 1; }
  double Scale(bool mean) const {
    return (mean ? shape_.labels - 1 : -1) / options_.lambda;
  }
  T* Edges(int image, int k) const {
    return planes_.data() + margin_ +
           (Index{image} * (grid_.directions + 2) + k) * stride_;
  }
  T* Inverse(int image, bool mean) const {
    return Edges(image, grid_.directions + mean);
  }
  // Holds the right-hand side's mean during a solve, and gradients after it.
  double* Sum(int image, int k) const {
    return sums_.data() + (Index{image} * grid_.directions + k) * pixels_;
  }

  template <int kDirections>
  Summary SolveWith(Backend& backend, Solver& solver, int image, int system,
                    const T* b, double* solution) const {
    const bool mean = system == 0;
    const auto multiply = [&](const auto* x, auto* scratch) {
      using V = std::remove_pointer_t<decltype(scratch)>;
      return PottsProduct<T, V, kDirections, kStacked>{
          {Edges(image, 0), pixels_},
          stride_,
          grid_,
          static_cast<V>(Scale(mean)),
          x};
    };
    const Index size = mean ? pixels_ : stack() * pixels_;
    const Index first = mean ? 0 : (system - 1) * size;
    const PottsRightHandSide<T, kStacked> side{mean ? 0.0 : 1.0,
                                               b + first,
                                               mean ? 1.0 : -1.0,
                                               {Sum(image, 0), pixels_}};
    return solver.Solve(backend, size, multiply,
                        Plane<T, kStacked>{Inverse(image, mean), pixels_}, side,
                        options_, solution + (mean ? 0 : pixels_ + first));
  }

  SparseShape shape_;
  Options options_;
  Grid grid_;
  Index pixels_ = 0, margin_ = 0, stride_ = 0;
  typename Backend::template Buffer<T> planes_;
  typename Backend::template Buffer<double> sums_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_SPARSE_POTTS_HPP_
