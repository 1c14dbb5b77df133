// Inference and gradients for a batch of dense G-CRFs.
//
//     forward:    (A'A + lambda I) x  = B,     z = A x
//     backward:   (A'A + lambda I) dB = dx,    w = A dB,    dA = -(w x' + z
//     dB')
//
// A coupling c other than 1 is solved with lambda / c, and x, dB and dA are
// then divided by c.
#ifndef DENSEGCRF_DENSE_SOLVER_HPP_
#define DENSEGCRF_DENSE_SOLVER_HPP_

#include <vector>

#include "densegcrf/backend.hpp"
#include "densegcrf/dense/direct.hpp"
#include "densegcrf/dense/iterative.hpp"
#include "densegcrf/dense/solutions.hpp"

namespace densegcrf {

// Memory grows to fit the largest shape, so repeated calls allocate nothing.
template <typename Backend>
class DenseSolver {
 public:
  using T = typename Backend::Scalar;
  using ShapeType = Shape;

  // unary and x are batch x N, and may be the same array. embeddings is
  // batch x D x N. Throws as Validate() and ThrowIfFailed() do.
  void Forward(Backend& backend, const Options& options, const Shape& shape,
               const T* unary, const T* embeddings, T* x) {
    solved_ = false;
    Validate(options);
    Validate(shape, options.method);
    options_ = options;
    shape_ = shape;
    direct_ = options.method != Method::kConjugateGradients &&
              shape.dimension <= kMaxDirectDimension;
    if (direct_) {
      direct_solver_.Reshape(shape.batch, shape.dimension);
    } else {
      iterative_solver_.Reshape(shape);
    }
    forward_.Reshape(shape);
    backend.ForEachImage(shape, direct_, [&](Backend& worker, int image) {
      Solve(worker, image, Pass::kForward, embeddings, unary, x);
    });
    ThrowIfFailed(forward_.summaries, Pass::kForward, Model::kDense);
    solved_ = true;
  }

  // The gradients for the last Forward(), whose embeddings must be unchanged.
  // Either may be null, and grad_unary may be grad_x.
  void Backward(Backend& backend, const Shape& shape, const T* embeddings,
                const T* grad_x, T* grad_unary, T* grad_embeddings) {
    RequireSolution(solved_ && shape.batch == shape_.batch &&
                    shape.dimension == shape_.dimension &&
                    shape.size == shape_.size);
    backward_.Reshape(shape_);
    backend.ForEachImage(shape_, direct_, [&](Backend& worker, int image) {
      if (Solve(worker, image, Pass::kBackward, embeddings, grad_x,
                grad_unary) &&
          grad_embeddings) {
        DifferentiateEmbeddings(worker, image, grad_embeddings);
      }
    });
    ThrowIfFailed(backward_.summaries, Pass::kBackward, Model::kDense);
  }

  const std::vector<Summary>& summaries(Pass pass) const {
    return (pass == Pass::kForward ? forward_ : backward_).summaries;
  }

 private:
  using Solutions = DenseSolutions<Backend>;

  bool Solve(Backend& backend, int image, Pass pass, const T* embeddings,
             const T* b, T* out) {
    Solutions& solutions = pass == Pass::kForward ? forward_ : backward_;
    const Index offset = image * shape_.size;
    const System<T> system{
        {embeddings + offset * shape_.dimension, shape_.dimension, shape_.size},
        options_.lambda / options_.coupling,
        b + offset,
        solutions.x.data() + offset,
        solutions.z.data() + Index{image} * shape_.dimension};
    solutions.summaries[image] =
        direct_
            ? direct_solver_.Solve(backend, image,
                                   StoredSystem<Backend>{system}, pass)
            : iterative_solver_.Solve(backend, image, system, pass, options_);
    return solutions.Deliver(backend, image, shape_.size, options_.coupling,
                             out);
  }

  void DifferentiateEmbeddings(Backend& backend, int image, T* out) {
    const Summary& forward = forward_.summaries[image];
    Summary& backward = backward_.summaries[image];
    if (Overflows<T>(forward.z_norm + backward.z_norm +
                         backward.z_norm * forward.x_norm +
                         forward.z_norm * backward.x_norm,
                     options_.coupling, &backward)) {
      return;
    }
    const Index offset = image * shape_.size;
    const Index z_offset = Index{image} * shape_.dimension;
    backend.RankTwo(shape_.dimension, shape_.size, -1 / options_.coupling,
                    backward_.z.data() + z_offset, forward_.x.data() + offset,
                    forward_.z.data() + z_offset, backward_.x.data() + offset,
                    out + offset * shape_.dimension);
  }

  Options options_;
  Shape shape_;
  bool direct_ = true;
  bool solved_ = false;
  DenseDirect<Backend> direct_solver_;
  DenseIterative<Backend> iterative_solver_;
  Solutions forward_, backward_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_DENSE_SOLVER_HPP_
