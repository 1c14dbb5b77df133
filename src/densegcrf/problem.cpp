#include "densegcrf/problem.hpp"

#include <climits>
#include <cmath>
#include <stdexcept>

#include "densegcrf/factored/problem.hpp"
#include "messages.hpp"

namespace densegcrf {
namespace {

constexpr char kNonFinite[] =
    " NaN or infinity. Check what produced them; if training has diverged, "
    "lower the learning rate.";

}  // namespace

void Validate(const Options& options) {
  Require(options.lambda > 0 && std::isfinite(options.lambda),
          "lambda must be positive and finite, but is ", options.lambda,
          ". The default is 1.");
  Require(options.coupling > 0 && std::isfinite(options.coupling),
          "the coupling must be positive and finite, but is ", options.coupling,
          ".");
  Require(options.tolerance >= 0 && options.tolerance < 1,
          "tolerance must be between 0 and 1, but is ", options.tolerance,
          ". Leave it out for the default.");
  Require(options.max_steps > 0, "max_steps must be at least 1, but is ",
          options.max_steps, ". Leave it out for the default.");
}

void Validate(const Shape& shape, Method method) {
  Require(shape.batch >= 0 && shape.dimension > 0 && shape.size > 0,
          "D, L, H and W must each be at least 1, but D = ", shape.dimension,
          " and L*H*W = ", shape.size, ".");
  Require(shape.size <= INT_MAX, "L*H*W = ", shape.size,
          " is beyond the limit of ", INT_MAX, ". Use a smaller grid.");
  Require(method != Method::kDirect || shape.dimension <= kMaxDirectDimension,
          "the direct solver takes D up to ", kMaxDirectDimension,
          ", but D = ", shape.dimension, ". Use the AUTO or CG solver.");
}

void Validate(const FactoredShape& shape) {
  Require(shape.channels > 0, "the features must have at least one channel.");
  Require(shape.dimension <= kMaxDirectDimension,
          "the factored solver takes D up to ", kMaxDirectDimension,
          ", but D = ", shape.dimension,
          ". Form the embeddings, and solve by conjugate gradients.");
  Validate(Shape{shape.batch, shape.dimension, shape.size()}, Method::kDirect);
  Require(
      (Index{shape.channels} + 16) * shape.labels * shape.dimension <= INT_MAX,
      "the weight's D*L*C entries are beyond the limit of ", INT_MAX,
      ". Use a smaller D or fewer channels.");
}

void RequireFiniteWeights(double sum_of_squares) {
  Require(std::isfinite(sum_of_squares), "the weight and the bias hold",
          kNonFinite);
}

void RequireSolution(bool exists) {
  Require(exists,
          "there is no solution of this shape to differentiate. Run the "
          "forward pass first.");
}

void ThrowIfFailed(const std::vector<Summary>& summaries, Pass pass,
                   Model model) {
  const bool dense = model != Model::kSparse;
  const char* pairwise = dense ? "the embeddings" : "the weights";
  const char* input = model == Model::kFactored ? "the features" : pairwise;
  const auto refuse = [&](const std::string& message) {
    if (pass == Pass::kBackward) throw NonFiniteGradient(message);
    throw std::invalid_argument(message);
  };
  for (std::size_t image = 0; image < summaries.size(); ++image) {
    const Summary& summary = summaries[image];
    switch (summary.status) {
      case Status::kConverged:
        break;
      case Status::kNonFinitePairwise:
        throw std::invalid_argument(
            Join(input, " of image ", image, " hold", kNonFinite));
      case Status::kNonFiniteRightHandSide:
        return refuse(
            Join(pass == Pass::kForward ? "the unary scores" : "the gradients",
                 " of image ", image, " hold", kNonFinite));
      case Status::kPairwiseChanged:
        throw std::invalid_argument(
            Join(input, " of image ", image,
                 " have changed since the forward pass. Leave them alone "
                 "until after the backward pass, or solve again."));
      case Status::kOverflow:
        return refuse(
            Join("the result for image ", image,
                 " is too large for its floating-point type. Scale the inputs "
                 "down, or raise lambda."));
      case Status::kIllConditioned:
        throw std::runtime_error(
            Join("the system for image ", image,
                 " is too ill-conditioned to solve accurately: ", pairwise,
                 " are huge beside lambda",
                 dense ? "" : ", or tolerance is too small",
                 ". Scale them down or raise lambda; if "
                 "training has diverged, lower the learning rate."));
      case Status::kNoConvergence:
        throw std::runtime_error(
            Join("conjugate gradients did not converge for image ", image,
                 ": the residual is ", summary.residual, " after ",
                 summary.steps, " steps. ",
                 dense ? "Use the AUTO solver" : "Scale the weights down",
                 ", or raise max_steps, tolerance or lambda."));
    }
  }
}

}  // namespace densegcrf
