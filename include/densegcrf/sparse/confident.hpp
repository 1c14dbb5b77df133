// The Potts G-CRF with a confidence for each pixel. With C their diagonal
// matrix, and K the Laplacian of the weights, each label solves
//
//     forward:    (lambda C + K) x = C b
//     backward:   (lambda C + K) g = dx,   db = C g,   dC = g (b - lambda x)
//
// Divided by lambda times the least confidence, that matrix has no eigenvalue
// below 1, so the gap b - H x bounds the error of x. The back end's
// LaplacianSolver solves roughly, for a group of labels at once. x is summed in
// double, and refined until its true gap proves the tolerance.
//
// sparse/solver.hpp says what a variant's members are for.
#ifndef DENSEGCRF_SPARSE_CONFIDENT_HPP_
#define DENSEGCRF_SPARSE_CONFIDENT_HPP_

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "densegcrf/sparse/laplacian.hpp"

namespace densegcrf {

// Copies the confidences, sums them, and counts those that can't be used.
template <typename T>
struct TakeConfidence {
  const T* in;
  T* out;
  DENSEGCRF_ELEMENTWISE void operator()(Index i, double& sum, double& bad,
                                        double&) const {
    const T value = out[i] = in[i];
    sum += value;
    bad += value > 0 && value - value == 0 ? 0 : 1;
  }
};

template <typename T>
struct CountNegative {
  const T* values;
  DENSEGCRF_ELEMENTWISE void operator()(Index i, T& count, T&, T&) const {
    count += values[i] < 0 ? 1 : 0;
  }
};

template <typename T>
struct KeepSmaller {
  T* kept;
  const T* other;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    kept[i] = other[i] < kept[i] ? other[i] : kept[i];
  }
};

// Turns each row's sum of weights into 1 / diag(H), and sums diag(H).
template <typename T>
struct InvertScreenedDiagonal {
  ScreenedLaplacian<T> h;
  T* degree;
  DENSEGCRF_ELEMENTWISE void operator()(Index i, double& sum, double&,
                                        double&) const {
    const double diagonal =
        h.ground_scale * h.confidence[i] + h.scale * degree[i];
    sum += diagonal;
    degree[i] = 1 / static_cast<T>(diagonal);
  }
};

// Entries of (plain + weighted C) b.
template <typename T, typename V>
struct Weighted {
  double plain, weighted;
  const T* confidence;
  const V* b;
  DENSEGCRF_ELEMENTWISE double operator[](Index i) const {
    return (plain + weighted * confidence[i]) * b[i];
  }
};

template <typename T>
struct SumMagnitudes {
  const T* values;
  DENSEGCRF_ELEMENTWISE void operator()(Index i, double& sum, double&,
                                        double&) const {
    sum += std::fabs(values[i]);
  }
};

// Stores the entries, and sums their squares.
template <typename T>
struct StoreWeighted {
  Weighted<T, T> in;
  T* out;
  DENSEGCRF_ELEMENTWISE void operator()(Index i, double& squared, double&,
                                        double&) const {
    const double value = in[i];
    squared += value * value;
    out[i] = static_cast<T>(value);
  }
};

template <typename T>
struct WriteWeighted {
  Weighted<T, double> in;
  T* out;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    out[i] = static_cast<T>(in[i]);
  }
};

// Adds one label's share of the gradient by the weights in one direction.
struct AddStretches {
  Index offset;
  const double* x;
  const double* g;
  double* sum;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    sum[i] -= (x[i] - x[i + offset]) * (g[i] - g[i + offset]);
  }
};

// Adds one label's and one direction's share of g K x.
template <typename T>
struct AddPulls {
  const T* w;
  Index offset;
  const double* x;
  const double* g;
  double* sum;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    sum[i] += g[i] * (w[i] * (x[i] - x[i + offset]) +
                      w[i - offset] * (x[i] - x[i - offset]));
  }
};

template <typename T>
struct Divide {
  const double* numerator;
  const T* denominator;
  T* out;
  DENSEGCRF_ELEMENTWISE void operator()(Index i) const {
    out[i] = static_cast<T>(numerator[i] / denominator[i]);
  }
};

template <typename Backend>
class SparseConfident {
 public:
  using T = typename Backend::Scalar;
  using Rough = typename Backend::LaplacianSolver;

  // One worker's scratch memory.
  struct Solver : Totals<Backend> {
    typename Rough::Scratch scratch;
    typename Backend::template Buffer<T> gap, step;
  };

  // Comes before each pass. Only the forward pass reads the confidences.
  void Begin(Pass pass, const T* confidence) {
    forward_ = pass == Pass::kForward;
    confidence_ = confidence;
  }

  void Reshape(const SparseShape& shape, const Options& options) {
    shape_ = shape;
    options_ = options;
    grid_ = shape.grid();
    group_ = Rough::MaxPlanes(shape);
    pixels_ = shape.pixels();
    margin_ = WholeLines(grid_.reach());
    stride_ = WholeLines(pixels_) + 2 * margin_;
    planes_.Reserve(stride_ * shape.batch * (grid_.directions + 2));
    sums_.Reserve(pixels_ * shape.batch * (grid_.directions + 1));
    if (images_.size() < std::size_t(shape.batch)) images_.resize(shape.batch);
  }

  int systems() const { return (shape_.labels - 1) / group_ + 1; }
  Index solution_size() const { return shape_.labels * stride_; }
  void Reserve(Solver& solver) const {
    const Index size = group_ * pixels_;
    solver.ReserveSums();
    solver.gap.Reserve(size);
    solver.step.Reserve(size);
  }

  bool TakeWeights(Backend& backend, Solver& solver, int image,
                   const T* weights) {
    T* confidence = Edges(image, grid_.directions);
    T* degree = confidence + stride_;
    const Sums sums = solver.template Total<double>(
        backend, pixels_,
        TakeConfidence<T>{confidence_ + image * pixels_, confidence});
    RequireUsableConfidence(sums.second == 0, image);
    const double least = Least(backend, confidence, degree);

    backend.ForEach(pixels_, Zero<T>{degree});
    for (int k = 0; k < grid_.directions; ++k) {
      T* edges = Edges(image, k);
      TakeEdges(backend, grid_, k, margin_, weights, edges, degree);
      const CountNegative<T> negative{edges};
      RequireSmoothingWeights(
          solver.template Total<T>(backend, pixels_, negative).first == 0,
          image);
    }
    Image& own = images_[image];
    own.total_confidence = sums.first;
    own.h = {
        grid_,      Edges(image, 0), stride_, 1 / (options_.lambda * least),
        confidence, 1 / least,       degree};
    const InvertScreenedDiagonal<T> invert{own.h, degree};
    if (!(solver.template Total<double>(backend, pixels_, invert).first <=
          kMaxStiffness * pixels_)) {
      return false;
    }
    own.rough.Prepare(own.h);
    return true;
  }

  void TakeRightHandSide(Backend&, int, const T*) {}

  Summary Solve(Backend& backend, Solver& solver, int image, int system,
                const T*, const T* b, double* solution) const {
    const Image& own = images_[image];
    const Index first = Index{system} * group_;
    const int planes = std::min(group_, shape_.labels - system * group_);
    b += first * pixels_;
    solution += first * stride_;
    const Index size = planes * pixels_;
    const double magnitude =
        solver.template Total<double>(backend, size, SumMagnitudes<T>{b}).first;
    if (!std::isfinite(magnitude)) return {Status::kNonFiniteRightHandSide};
    // In this unit, no square overflows or vanishes.
    const double unit = std::max(magnitude, 1e-280);
    const Weighted<T, T> side{forward_ ? 0 : 1 / unit,
                              forward_ ? own.h.ground_scale / unit : 0,
                              own.h.confidence, b};
    Summary summary = Refine(backend, solver, own, planes, side, solution);

    const double scale = unit * (forward_ ? 1 / options_.lambda : own.h.scale);
    backend.ForEach(planes * stride_,
                    ScaledCopy<double, double>{scale, solution, solution});
    // This must also bound b - lambda x, or C g.
    summary.x_norm *= scale;
    summary.x_norm = forward_
                         ? std::max(summary.x_norm, magnitude)
                         : summary.x_norm * std::max(1.0, own.total_confidence);
    return summary;
  }

  void Write(Backend& backend, int image, const double* solution,
             T* out) const {
    for (Index label = 0; label < shape_.labels; ++label) {
      const Weighted<T, double> in{forward_ ? 1.0 : 0.0, forward_ ? 0.0 : 1.0,
                                   images_[image].h.confidence,
                                   solution + label * stride_ + margin_};
      backend.ForEach(pixels_, WriteWeighted<T>{in, out + label * pixels_});
    }
  }

  int gradient_parts() const { return grid_.directions; }
  void Differentiate(Backend& backend, int image, int k, const T*,
                     const double* x, const double* g, T* out) {
    double* sum = ZeroedSum(backend, image, k);
    for (Index at = margin_; at < solution_size(); at += stride_) {
      backend.ForEach(pixels_,
                      AddStretches{grid_.Offset(k), x + at, g + at, sum});
    }
    backend.ForEach(pixels_, ScaledCopy<double, T>{1, sum, out + k * pixels_});
    ZeroOutside(backend, grid_, k, out + k * pixels_);
  }

  // b may have been overwritten by now, but b - lambda x is K x / C.
  void DifferentiateConfidence(Backend& backend, int image, const double* x,
                               const double* g, T* out) {
    double* sum = ZeroedSum(backend, image, grid_.directions);
    for (Index at = margin_; at < solution_size(); at += stride_) {
      for (int k = 0; k < grid_.directions; ++k) {
        backend.ForEach(pixels_, AddPulls<T>{Edges(image, k), grid_.Offset(k),
                                             x + at, g + at, sum});
      }
    }
    backend.ForEach(pixels_, Divide<T>{sum, images_[image].h.confidence, out});
  }

 private:
  static constexpr int kMaxRestarts = 20;

  struct Image {
    ScreenedLaplacian<T> h;
    double total_confidence;
    Rough rough;
  };

  T* Edges(int image, int k) const {
    return planes_.data() + margin_ +
           (Index{image} * (grid_.directions + 2) + k) * stride_;
  }

  double* ZeroedSum(Backend& backend, int image, int k) const {
    double* sum =
        sums_.data() + (Index{image} * (grid_.directions + 1) + k) * pixels_;
    backend.ForEach(pixels_, Zero<double>{sum});
    return sum;
  }

  T Least(Backend& backend, const T* values, T* scratch) const {
    backend.ForEach(pixels_, ScaledCopy<T, T>{1, values, scratch});
    for (Index count = pixels_; count > 1; count -= count / 2) {
      backend.ForEach(count / 2,
                      KeepSmaller<T>{scratch, scratch + count - count / 2});
    }
    return backend.Read(scratch);
  }

  Summary Refine(Backend& backend, Solver& solver, const Image& own, int planes,
                 Weighted<T, T> side, double* solution) const {
    T *gap = solver.gap.data(), *step = solver.step.data();
    const auto side_of = [&](Index plane) {
      Weighted<T, T> one = side;
      one.b += plane * pixels_;
      return one;
    };
    backend.ForEach(planes * stride_, Zero<double>{solution});
    Sums sums{};
    for (Index plane = 0; plane < planes; ++plane) {
      const StoreWeighted<T> store{side_of(plane), gap + plane * pixels_};
      sums = sums + solver.template Total<double>(backend, pixels_, store);
    }
    Summary summary;
    double shrink = ToleranceFor<T>(options_);
    for (int restart = 0; sums.first > 0; ++restart) {
      const double norm = std::sqrt(sums.first);
      backend.ForEach(planes * pixels_, ScaledCopy<T, T>{1 / norm, gap, gap});
      summary.steps += own.rough.Solve(
          backend, solver.scratch, planes, gap, step,
          std::max<double>(0.8 * shrink, std::numeric_limits<T>::epsilon()),
          options_.max_steps - summary.steps);
      sums = {};
      for (Index plane = 0; plane < planes; ++plane) {
        double* x = solution + plane * stride_ + margin_;
        backend.ForEach(pixels_,
                        Accumulate<T>{norm, step + plane * pixels_, x});
        sums = sums + Measure(backend, solver, own.h, side_of(plane), x,
                              gap + plane * pixels_);
      }
      summary.x_norm = std::sqrt(sums.second);
      summary.residual = std::sqrt(sums.first) / summary.x_norm;
      shrink = SparseTolerance<T>(options_, sums.third / sums.second) /
               summary.residual;
      if (shrink >= 1) break;
      if (summary.steps == options_.max_steps) {
        summary.status = Status::kNoConvergence;
        break;
      }
      if (restart == kMaxRestarts || !(shrink > 0)) {
        summary.status = Status::kIllConditioned;
        break;
      }
    }
    return summary;
  }

  Sums Measure(Backend& backend, Solver& solver, const ScreenedLaplacian<T>& h,
               Weighted<T, T> side, const double* x, T* gap) const {
    return WithDirections(grid_, [&](auto directions) {
      using Product =
          LaplacianProduct<T, double, decltype(directions)::value, false>;
      return solver.template Total<double>(
          backend, pixels_,
          StoreGap<Weighted<T, T>, Product, const T*, T>{1, side, Product(h, x),
                                                         h.inverse, x, gap});
    });
  }

  SparseShape shape_;
  Options options_;
  Grid grid_;
  int group_ = 1;  // The most labels in one system.
  bool forward_ = true;
  const T* confidence_ = nullptr;
  Index pixels_ = 0, margin_ = 0, stride_ = 0;
  std::vector<Image> images_;
  // For each image: the edges, the confidences, and 1 / diag(H).
  typename Backend::template Buffer<T> planes_;
  typename Backend::template Buffer<double> sums_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_SPARSE_CONFIDENT_HPP_
