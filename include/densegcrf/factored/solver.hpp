// Inference and gradients for a batch of dense G-CRFs, without forming A. With
// x, z, dB and w as in dense/solver.hpp,
//
//     dF   = -sum_l (W_l' w) x_l' + (W_l' z) dB_l'
//     dW_l = -(w (F x_l)' + z (F dB_l)'),    summed over the batch.
#ifndef DENSEGCRF_FACTORED_SOLVER_HPP_
#define DENSEGCRF_FACTORED_SOLVER_HPP_

#include <cmath>
#include <vector>

#include "densegcrf/dense/direct.hpp"
#include "densegcrf/dense/solutions.hpp"
#include "densegcrf/factored/problem.hpp"
#include "densegcrf/factored/system.hpp"

namespace densegcrf {

// Takes the first `width` entries of each row, and rounds them to T.
template <typename T>
struct NarrowRows {
  const double* in;
  int stride, width;
  T* out;
  DENSEGCRF_ELEMENTWISE void operator()(Index row) const {
    for (int j = 0; j < width; ++j) {
      out[row * width + j] = static_cast<T>(in[row * stride + j]);
    }
  }
};

// Memory grows to fit the largest shape, so repeated calls allocate nothing.
template <typename Backend>
class FactoredSolver {
 public:
  using T = typename Backend::Scalar;
  using ShapeType = FactoredShape;

  // unary and x are batch x L x H x W, and may be the same array. Throws as
  // Validate() and ThrowIfFailed() do.
  void Forward(Backend& backend, const Options& options,
               const FactoredShape& shape, const T* unary,
               const Convolution<const T>& inputs, T* x) {
    solved_ = false;
    Validate(options);
    Validate(shape);
    options_ = options;
    shape_ = shape;
    has_bias_ = inputs.bias != nullptr;
    const int padded = shape.padded();
    weights_.Reserve(shape.dimension * PerImage());
    weight_squares_.Reserve(padded + 1);
    feature_squares_.Reserve(Index{shape.batch} * padded);
    direct_.Reshape(shape.batch, shape.dimension);
    forward_.Reshape(shape);
    double* squares = weight_squares_.data();
    backend.PackWeights(shape, inputs.weight, inputs.bias, weights_.data(),
                        squares);
    RequireFiniteWeights(backend.Read(squares + padded));
    backend.ForEachImage(shape, [&](Backend& worker, int image) {
      Solve(worker, image, Pass::kForward, inputs.features, unary, x);
    });
    ThrowIfFailed(forward_.summaries, Pass::kForward, Model::kFactored);
    solved_ = true;
  }

  // The gradients for the last Forward(), whose features must be unchanged. Any
  // may be null, and grad_unary may be grad_x. Those of the weight and the bias
  // are added to what is there if `accumulate`.
  void Backward(Backend& backend, const FactoredShape& shape, const T* features,
                const T* grad_x, T* grad_unary, const Convolution<T>& gradients,
                bool accumulate) {
    RequireSolution(solved_ && shape == shape_);
    backward_.Reshape(shape);
    narrow_.Reserve(2 * shape.batch * PerImage() + kReadAhead);
    backend.ForEachImage(shape, [&](Backend& worker, int image) {
      if (Solve(worker, image, Pass::kBackward, features, grad_x, grad_unary) &&
          GradientsFit(worker, image) && gradients.features) {
        DifferentiateFeatures(worker, image, gradients.features);
      }
    });
    ThrowIfFailed(backward_.summaries, Pass::kBackward, Model::kFactored);
    DifferentiateWeights(backend, 0, shape.channels, accumulate,
                         gradients.weight);
    DifferentiateWeights(backend, shape.channels, 1, accumulate,
                         gradients.bias);
  }

  const std::vector<Summary>& summaries(Pass pass) const {
    return (pass == Pass::kForward ? forward_ : backward_).summaries;
  }

 private:
  // Multiply() may read this far past its right matrix.
  static constexpr int kReadAhead = 16;

  struct Solutions : DenseSolutions<Backend> {
    typename Backend::template Buffer<double> u, y;
    typename Backend::template Buffer<FactoredNorms> norms;

    void Reshape(const FactoredShape& shape) {
      DenseSolutions<Backend>::Reshape(
          {shape.batch, shape.dimension, shape.size()});
      u.Reserve(Index{shape.batch} * shape.labels * shape.padded());
      y.Reserve(Index{shape.batch} * shape.labels * shape.padded());
      norms.Reserve(shape.batch);
    }
  };

  // The size of one image's u or y.
  Index PerImage() const { return Index{shape_.labels} * shape_.padded(); }

  bool Solve(Backend& backend, int image, Pass pass, const T* features,
             const T* b, T* out) {
    Solutions& solutions = pass == Pass::kForward ? forward_ : backward_;
    const Index offset = image * shape_.size();
    const FactoredSystem<Backend> system{
        {shape_, features + image * shape_.pixels * shape_.channels,
         weights_.data(), static_cast<T>(has_bias_)},
        options_.lambda / options_.coupling,
        b + offset,
        solutions.x.data() + offset,
        solutions.z.data() + Index{image} * shape_.dimension,
        solutions.u.data() + image * PerImage(),
        solutions.y.data() + image * PerImage(),
        weight_squares_.data(),
        feature_squares_.data() + Index{image} * shape_.padded(),
        solutions.norms.data() + image};
    solutions.summaries[image] = direct_.Solve(backend, image, system, pass);
    return solutions.Deliver(backend, image, shape_.size(), options_.coupling,
                             out);
  }

  // Whether T can hold the gradients, and each vector that they are made from.
  bool GradientsFit(Backend& backend, int image) {
    const auto bounds = [&](const Solutions& solutions) {
      const FactoredNorms norms = backend.Read(solutions.norms.data() + image);
      const Summary& summary = solutions.summaries[image];
      return Sums{std::sqrt(norms.u), std::sqrt(norms.y),
                  shape_.batch * summary.z_norm};
    };
    const auto products = [](const Sums& one, const Sums& other, double x) {
      return one.first * (1 + x) + one.second + one.third * (1 + other.second);
    };
    const Sums forward = bounds(forward_), backward = bounds(backward_);
    Summary& summary = backward_.summaries[image];
    return !Overflows<T>(
        products(forward, backward, summary.x_norm) +
            products(backward, forward, forward_.summaries[image].x_norm),
        options_.coupling, &summary);
  }

  void DifferentiateFeatures(Backend& backend, int image, T* out) {
    const Index count = PerImage(), offset = image * shape_.size();
    T* mix = narrow_.data() + 2 * image * count;
    const auto take = [&](const Solutions& solutions, T* part) {
      // z has had one more step since u was made from it.
      double* u = solutions.u.data() + image * count;
      backend.Unweigh({weights_.data(), shape_.dimension, count},
                      solutions.z.data() + Index{image} * shape_.dimension, u);
      backend.ForEach(count,
                      ScaledCopy<double, T>{-1 / options_.coupling, u, part});
    };
    take(backward_, mix);
    take(forward_, mix + count);
    backend.MixScores(shape_, mix, forward_.x.data() + offset,
                      backward_.x.data() + offset,
                      out + image * shape_.pixels * shape_.channels);
  }

  // For `width` channels from `first`. The whole batch is one product.
  void DifferentiateWeights(Backend& backend, int first, int width,
                            bool accumulate, T* out) {
    if (!out) return;
    const Index columns = Index{shape_.labels} * width;
    const Index rows = Index{shape_.batch} * shape_.labels;
    const Index count = Index{shape_.batch} * shape_.dimension;
    if (shape_.batch == 0) {
      if (!accumulate)
        backend.ForEach(shape_.dimension * columns, Zero<T>{out});
      return;
    }
    narrow_z_.Reserve(2 * count);
    T* z = narrow_z_.data();
    T* y = narrow_.data();
    const auto take = [&](const Solutions& for_z, const Solutions& for_y) {
      backend.ForEach(count, ScaledCopy<double, T>{-1 / options_.coupling,
                                                   for_z.z.data(), z});
      backend.ForEach(rows, NarrowRows<T>{for_y.y.data() + first,
                                          shape_.padded(), width, y});
      z += count;
      y += rows * width;
    };
    take(backward_, forward_);
    take(forward_, backward_);
    backend.ForEach(kReadAhead, Zero<T>{y});
    backend.Multiply(2 * shape_.batch, shape_.dimension, columns,
                     narrow_z_.data(), narrow_.data(), accumulate, out);
  }

  Options options_;
  FactoredShape shape_;
  bool has_bias_ = false;
  bool solved_ = false;
  DenseDirect<Backend> direct_;
  typename Backend::template Buffer<T> weights_, narrow_, narrow_z_;
  typename Backend::template Buffer<double> weight_squares_, feature_squares_;
  Solutions forward_, backward_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_FACTORED_SOLVER_HPP_
