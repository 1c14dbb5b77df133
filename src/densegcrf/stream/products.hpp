// A convolution's passes as matrix products, over a method that lowers it.
//
// A method turns the input into kPositions matrices V of `rows` x `depth`
// blocks, and the weights into as many matrices U of `depth` x `width` blocks.
// The output follows from the products M = V U, and the weights' gradient from
// V'dM. Rows are taken a batch at a time, and U a panel at a time, straight
// from Caffe's weights: reading those again costs less than reading a stored U
// would, and nothing can go stale.
#ifndef DENSEGCRF_STREAM_PRODUCTS_HPP_
#define DENSEGCRF_STREAM_PRODUCTS_HPP_

#include "weights.hpp"

namespace densegcrf {
namespace {

constexpr int kPanelBlocks = 8;
constexpr int kPanelDepth = kPanelBlocks * kBlock;
// Steps are odd numbers of cache lines, which spreads them over a cache's sets.
constexpr Index kPanelStep = (kPanelDepth + 1) * kBlock;

// One block's columns of V or M, for some rows and every position.
struct Batch {
  Index first, rows;
  Index step() const { return (rows | 1) * kBlock; }  // Between positions.
};

template <typename Method>
struct Workspace {
  static Index BlockStep(Index rows) {
    return (Method::kPositions * (rows | 1) | 1) * kBlock;
  }
  static Index Size(Index depth) {
    return (depth + 1) * BlockStep(Method::kBatchRows) +
           Method::kPositions * kPanelStep;
  }
  explicit Workspace(float* scratch)
      : u(scratch),
        m(u + Method::kPositions * kPanelStep),
        v(m + BlockStep(Method::kBatchRows)) {}
  float *u, *m, *v;
};

// Splits a grid among the parts, in at most `most` bands of its first axis.
struct Cell {
  Range first, second;
};

inline Cell CellOf(Index first, Index second, Index most, Part part) {
  int bands = part.count;
  while (bands > 1 && (bands > most || part.count % bands)) --bands;
  return {Share(first, part.index % bands, bands),
          Share(second, part.index / bands, part.count / bands)};
}

template <typename Method, typename Work>
void ForBatches(Range rows, const Work& work) {
  const Index total = rows.end - rows.begin;
  const Index batches = Pieces(total, Method::kBatchRows);
  for (Index index = 0; index < batches; ++index) {
    const Range share = Share(total, index, batches);
    work(Batch{rows.begin + share.begin, share.end - share.begin});
  }
}

// Parts take different rows if each gets enough to pay for making all of U, and
// otherwise different columns. `overlap` columns of blocks, if not zero, write
// to the same places as each other and as other rows, and stay in one part.
template <typename Method>
void ComputeOutput(const Method& method, const float* weights, Part part,
                   Index overlap = 0) {
  const Workspace<Method> space(part.scratch);
  const Index grain = overlap ? overlap : 1;
  const Index groups = Pieces(method.width, grain);
  const Index bands = method.rows * 3 / Method::kBatchRows;
  const Cell cell = CellOf(method.rows, groups,
                           overlap               ? 1
                           : groups < part.count ? part.count
                                                 : bands,
                           part);
  const Index begin = cell.second.begin * grain;
  const Index end = Least(cell.second.end * grain, method.width);
  if (begin >= end) return;
  ForBatches<Method>(cell.first, [&](const Batch& batch) {
    const Index v_step = space.BlockStep(batch.rows);
    for (Index k = 0; k < method.depth; ++k) {
      method.ReadInput(k, batch, space.v + k * v_step);
    }
    for (Index column = begin; column < end; ++column) {
      for (Index k = 0; k < method.depth; k += kPanelBlocks) {
        const int blocks = Least(kPanelBlocks, method.depth - k);
        method.ReadWeights(weights, method.Panel(column, k, blocks), blocks,
                           space.u);
        const bool last = k + blocks == method.depth;
        Prefetcher next(weights,
                        method.Panel(last ? Least(column + 1, end - 1) : column,
                                     last ? 0 : k + blocks, kPanelBlocks),
                        Method::kPositions);
        for (int position = 0; position < Method::kPositions; ++position) {
          next.Advance();
          const Index offset = position * batch.step();
          Multiply(space.v + k * v_step + offset, v_step,
                   space.u + position * kPanelStep, batch.rows, blocks, k > 0,
                   space.m + offset);
        }
      }
      method.WriteOutput(column, batch, space.m);
    }
  });
}

template <typename Method>
void AddWeightGradient(const Method& method, float* gradient, Part part) {
  const Workspace<Method> space(part.scratch);
  const Cell cell = CellOf(method.depth, method.width, method.depth, part);
  const Range depth = cell.first;
  if (cell.second.begin == cell.second.end) return;
  ForBatches<Method>({0, method.rows}, [&](const Batch& batch) {
    const Index v_step = space.BlockStep(batch.rows);
    for (Index k = depth.begin; k < depth.end; ++k) {
      method.ReadInput(k, batch, space.v + k * v_step);
    }
    for (Index column = cell.second.begin; column < cell.second.end; ++column) {
      method.ReadOutput(column, batch, space.m);
      for (Index k = depth.begin; k < depth.end; ++k) {
        const Patch patch = method.Panel(column, k, 1);
        Prefetcher next(gradient, patch, Method::kPositions);
        for (int position = 0; position < Method::kPositions; ++position) {
          next.Advance();
          const Index offset = position * batch.step();
          MultiplyTransposed(space.v + k * v_step + offset, space.m + offset,
                             batch.rows, space.u + position * kPanelStep);
        }
        method.AddToWeights(space.u, patch, gradient);
      }
    }
  });
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_STREAM_PRODUCTS_HPP_
