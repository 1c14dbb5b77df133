// Inference and gradients for a batch of sparse G-CRFs.
//
//     forward:    H x  = B
//     backward:   H dB = dx,    dw = -dB' (dH / dw) x
//
// Solutions are kept in double, because dw is made of differences between
// neighbours, which large weights make small.
//
// A variant, general, Potts or confident, works on one image at a time, and
// has:
//
//     systems(), solution_size()   how many systems, and unknowns in all
//     Reserve()                    makes a solver ready for any of them
//     TakeWeights()                prepares them; false if they are too stiff
//     TakeRightHandSide()          prepares a pass
//     Solve()                      solves one of them
//     Write()                      turns their solutions into scores
//     Differentiate()              writes one of gradient_parts() of dw
#ifndef DENSEGCRF_SPARSE_SOLVER_HPP_
#define DENSEGCRF_SPARSE_SOLVER_HPP_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <vector>

#include "densegcrf/sparse/confident.hpp"
#include "densegcrf/sparse/general.hpp"
#include "densegcrf/sparse/potts.hpp"

namespace densegcrf {

// Sums a hash of each weight's bits and place, and counts those that aren't
// finite. Modulo 2^32, the order of the sum doesn't matter.
template <typename T>
struct HashWeights {
  const T* weights;

  DENSEGCRF_ELEMENTWISE static std::uint32_t Mix(std::uint32_t bits) {
    bits = (bits ^ bits >> 16) * 2246822519u;
    return bits ^ bits >> 15;
  }
  DENSEGCRF_ELEMENTWISE void operator()(Index i, std::uint32_t& hash,
                                        std::uint32_t& non_finite,
                                        std::uint32_t&) const {
    std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t> bits;
    memcpy(&bits, weights + i, sizeof bits);
    std::uint32_t mixed = static_cast<std::uint32_t>(i) * 2654435761u;
    std::uint32_t top = static_cast<std::uint32_t>(bits), exponent = 0x7f800000;
    if constexpr (sizeof(T) == 8) {
      mixed = Mix(mixed + top);
      top = static_cast<std::uint32_t>(bits >> 32);
      exponent = 0x7ff00000;
    }
    hash += Mix(mixed + top);
    non_finite += (top & exponent) == exponent;
  }
};

// Memory grows to fit the largest shape, so repeated calls allocate nothing.
template <typename Backend>
class SparseSolver {
 public:
  using T = typename Backend::Scalar;
  using ShapeType = SparseShape;

  // unary and x are batch x L x H x W, and may be the same array. weights is
  // batch x channels x H x W, and Validate() must have passed their shape.
  // confidence is batch x 1 x H x W, if the shape has one.
  // Throws as ThrowIfFailed() does.
  void Forward(Backend& backend, const Options& options,
               const SparseShape& shape, const T* unary, const T* weights, T* x,
               const T* confidence = nullptr) {
    solved_ = false;
    Validate(options);
    shape_ = shape;
    hashes_.resize(shape.batch);
    confident_.Begin(Pass::kForward, confidence);
    WithVariant([&](auto& variant, auto& solvers) {
      variant.Reshape(shape, options);
      Solve(backend, variant, solvers, Pass::kForward, weights, unary, x,
            nullptr, nullptr);
    });
    solved_ = true;
  }

  // The gradients for the last Forward(), whose weights must be unchanged.
  // Any may be null, and grad_unary may be grad_x.
  void Backward(Backend& backend, const SparseShape& shape, const T* weights,
                const T* grad_x, T* grad_unary, T* grad_weights,
                T* grad_confidence = nullptr) {
    RequireSolution(solved_ && shape == shape_);
    confident_.Begin(Pass::kBackward, nullptr);
    WithVariant([&](auto& variant, auto& solvers) {
      Solve(backend, variant, solvers, Pass::kBackward, weights, grad_x,
            grad_unary, grad_weights, grad_confidence);
    });
  }

  // For each image, the most steps and the largest residual of its systems.
  const std::vector<Summary>& summaries(Pass pass) const {
    return (pass == Pass::kForward ? forward_ : backward_).summaries;
  }

 private:
  struct Solutions {
    typename Backend::template Buffer<double> x;
    std::vector<Summary> summaries;
  };

  template <typename Function>
  void WithVariant(const Function& function) {
    if (shape_.confident) return function(confident_, confident_solvers_);
    shape_.potts ? function(potts_, solvers_) : function(general_, solvers_);
  }

  template <typename Variant>
  void Solve(Backend& backend, Variant& variant,
             std::vector<typename Variant::Solver>& solvers, Pass pass,
             const T* weights, const T* b, T* out, T* grad_weights,
             T* grad_confidence) {
    Solutions& solutions = pass == Pass::kForward ? forward_ : backward_;
    std::vector<Summary>& summaries = solutions.summaries;
    const Index batch = shape_.batch, size = shape_.size();
    const Index count = shape_.weights(), unknowns = variant.solution_size();
    const int systems = variant.systems();
    solutions.x.Reserve(batch * unknowns);
    summaries.resize(batch);
    system_summaries_.resize(batch * systems);
    const std::size_t workers = backend.Prepare(shape_);
    if (solvers.size() < workers) solvers.resize(workers);
    for (std::size_t i = 0; i < workers; ++i) variant.Reserve(solvers[i]);

    backend.ForEachTask(batch, [&](Backend& worker, int number, Index image) {
      summaries[image] = {TakeWeights(worker, variant, solvers[number], pass,
                                      image, weights + image * count)};
      variant.TakeRightHandSide(worker, image, b + image * size);
    });
    ThrowIfFailed(summaries, pass, Model::kSparse);

    backend.ForEachTask(batch * systems, [&](Backend& worker, int number,
                                             Index task) {
      const Index image = task % batch;
      system_summaries_[task] = variant.Solve(
          worker, solvers[number], image, task / batch, weights + image * count,
          b + image * size, solutions.x.data() + image * unknowns);
    });
    for (Index task = 0; task < batch * systems; ++task) {
      Merge(system_summaries_[task], &summaries[task % batch]);
    }
    for (Index image = 0; image < batch; ++image) {
      CheckRange(grad_weights || grad_confidence
                     ? forward_.summaries[image].x_norm
                     : 0,
                 &summaries[image]);
    }
    ThrowIfFailed(summaries, pass, Model::kSparse);

    const int parts = 1 + (grad_weights ? variant.gradient_parts() : 0);
    backend.ForEachTask(batch * parts, [&](Backend& worker, int, Index task) {
      const Index image = task % batch, part = task / batch;
      const double* solution = solutions.x.data() + image * unknowns;
      if (part < parts - 1) {
        variant.Differentiate(worker, image, part, weights + image * count,
                              forward_.x.data() + image * unknowns, solution,
                              grad_weights + image * count);
        return;
      }
      if (out) variant.Write(worker, image, solution, out + image * size);
      if (grad_confidence) {
        confident_.DifferentiateConfidence(
            worker, image, forward_.x.data() + image * unknowns, solution,
            grad_confidence + image * shape_.pixels());
      }
    });
  }

  // The forward pass records the weights' hash, and the backward pass compares.
  template <typename Variant>
  Status TakeWeights(Backend& backend, Variant& variant,
                     typename Variant::Solver& solver, Pass pass, int image,
                     const T* weights) {
    const Sums sums = solver.template Total<std::uint32_t>(
        backend, shape_.weights(), HashWeights<T>{weights});
    const double hash = std::fmod(sums.first, 0x1p32);
    if (pass == Pass::kBackward) {
      return hash == hashes_[image] && sums.second == 0
                 ? Status::kConverged
                 : Status::kPairwiseChanged;
    }
    if (sums.second > 0) return Status::kNonFinitePairwise;
    hashes_[image] = hash;
    return variant.TakeWeights(backend, solver, image, weights)
               ? Status::kConverged
               : Status::kIllConditioned;
  }

  // The first system that failed speaks for its image.
  static void Merge(const Summary& system, Summary* image) {
    if (image->status != Status::kConverged) return;
    if (system.status != Status::kConverged) {
      *image = system;
      return;
    }
    image->steps = std::max(image->steps, system.steps);
    image->residual = std::max(image->residual, system.residual);
    image->x_norm += system.x_norm;
  }

  // x_norm is that of the scores, if they will be multiplied by this solution.
  void CheckRange(double x_norm, Summary* summary) const {
    const double terms = shape_.potts ? 4.0 * shape_.labels * shape_.labels : 4;
    const double bound = summary->x_norm * std::max(1.0, terms * x_norm);
    if (summary->status == Status::kConverged &&
        !(bound <= std::numeric_limits<T>::max())) {
      summary->status = Status::kOverflow;
    }
  }

  SparseShape shape_;
  bool solved_ = false;
  SparseGeneral<Backend> general_;
  SparsePotts<Backend> potts_;
  SparseConfident<Backend> confident_;
  // One for each worker.
  std::vector<SparseSystemSolver<Backend>> solvers_;
  std::vector<typename SparseConfident<Backend>::Solver> confident_solvers_;
  std::vector<Summary> system_summaries_;
  std::vector<double> hashes_;
  Solutions forward_, backward_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_SPARSE_SOLVER_HPP_
