// What goes into a G-CRF solve, and what is reported about it.
#ifndef DENSEGCRF_PROBLEM_HPP_
#define DENSEGCRF_PROBLEM_HPP_

#include <cstdint>
#include <stdexcept>
#include <vector>

namespace densegcrf {

using Index = std::int64_t;

// The direct solver keeps a D x D factor for each image: 128 MiB at this size.
constexpr int kMaxDirectDimension = 4096;
// Past this |A|_F^2 / lambda, even a Gram matrix in double all but loses
// lambda.
constexpr double kMaxStiffness = 1e12;

struct Shape {
  int batch = 0;
  int dimension = 0;  // D
  Index size = 0;     // N = L * H * W
};

// One image's embeddings: D x N, row-major.
template <typename T>
struct Matrix {
  const T* data;
  int rows;
  Index columns;
};

enum class Method { kAuto, kDirect, kConjugateGradients };

// The system is (coupling * A'A + lambda * I) x = B.
struct Options {
  double lambda = 1;
  double coupling = 1;
  Method method = Method::kAuto;
  // Conjugate gradients only. The tolerance bounds the relative error of x;
  // zero means 1e-6 in float and 1e-10 in double.
  double tolerance = 0;
  int max_steps = 10000;
};

enum class Status {
  kConverged,
  kNonFinitePairwise,  // The embeddings, weights or features.
  kNonFiniteRightHandSide,
  kPairwiseChanged,
  kOverflow,
  kIllConditioned,
  kNoConvergence,
};

// How one image's solve went.
struct Summary {
  Status status = Status::kConverged;
  int steps = 0;
  // The residual, scaled so that it estimates |x - exact x| / |x| from above.
  double residual = 0;
  // |x|, and |A x|, from which the caller can tell if a result overflows.
  double x_norm = 0;
  double z_norm = 0;
};

enum class Pass { kForward, kBackward };
enum class Model { kDense, kSparse, kFactored };

// These throw std::invalid_argument, with the cause and the remedy.
void Validate(const Options& options);
void Validate(const Shape& shape, Method method);
void RequireSolution(bool exists);
void RequireFiniteWeights(double sum_of_squares);

// The gradient that came in, or one that it leads to, isn't finite. Training
// with a scaled loss expects that now and then, and skips the step.
struct NonFiniteGradient : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// Throws for the first image that failed: std::invalid_argument if its input
// was bad, and std::runtime_error if its system was too hard.
void ThrowIfFailed(const std::vector<Summary>& summaries, Pass pass,
                   Model model);

}  // namespace densegcrf

#endif  // DENSEGCRF_PROBLEM_HPP_
