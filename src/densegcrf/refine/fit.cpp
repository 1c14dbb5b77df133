// Relates each label's scores to the photo's colours, among neighbouring cells.
#include <algorithm>
#include <cmath>

#include "kernels.hpp"

namespace densegcrf::refine {
namespace {

// Colours that vary by less than this many levels explain little of the scores.
constexpr double kRidge = 8;

// Calls visit(pixel, share) for the pixels that a cell covers, along one axis.
template <typename Visit>
void ForCell(const densegcrf_axis& axis, Index cell, Index pixels,
             const Visit& visit) {
  const double start = axis.first + 0.5 + (cell - 0.5) * axis.step;
  const double low = std::clamp<double>(start, 0, pixels - 1);
  const double high = std::clamp<double>(start + axis.step, low + 1, pixels);
  const double scale = 1 / (high - low);
  for (Index i = low; i < high; ++i) {
    visit(i, scale * (std::min(high, i + 1.0) - std::max<double>(low, i)));
  }
}

}  // namespace

void AverageCells(const Job& job, Index begin, Index end, float* scratch,
                  float* model) {
  const Index height = job.problem.height, width = job.problem.width;
  const auto& [values, rows, columns] = job.problem.cells;
  for (int c = 0; c < 3; ++c) {
    for (Index i = begin; i < end; ++i) {
      std::fill_n(scratch, width, 0.f);
      ForCell(rows, i, height, [&](Index y, float share) {
        const float* row = job.channels + (c * height + y) * width;
        for (Index x = 0; x < width; ++x) scratch[x] += share * row[x];
      });
      for (Index j = 0; j < columns.count; ++j) {
        float mean = 0;
        ForCell(columns, j, width,
                [&](Index x, float share) { mean += share * scratch[x]; });
        model[(c * rows.count + i) * columns.count + j] = mean;
      }
    }
  }
}

// A ridge regression over 3 x 3 cells, weighted by (1, 2, 1) / 4 both ways.
void FitCells(const Job& job, Index begin, Index end, float* model) {
  const densegcrf_refinement& problem = job.problem;
  const Index rows = problem.cells.rows.count;
  const Index columns = problem.cells.columns.count, size = rows * columns;
  for (Index cell = begin * columns; cell < end * columns; ++cell) {
    const Index i = cell / columns, j = cell % columns;
    Index around[9];
    double shares[9], colours[9][3], mean[3] = {}, moments[3][3] = {};
    for (int n = 0; n < 9; ++n) {
      around[n] = std::clamp<Index>(i + n / 3 - 1, 0, rows - 1) * columns +
                  std::clamp<Index>(j + n % 3 - 1, 0, columns - 1);
      shares[n] = (1 + n / 3 % 2) * (1 + n % 3 % 2) / 16.0;
      for (int c = 0; c < 3; ++c) {
        colours[n][c] = model[c * size + around[n]];
        mean[c] += shares[n] * colours[n][c];
      }
    }
    for (int n = 0; n < 9; ++n) {
      for (int c = 0; c < 3; ++c) colours[n][c] -= mean[c];
      for (int c = 0; c < 3; ++c) {
        for (int d = 0; d < 3; ++d) {
          moments[c][d] += shares[n] * colours[n][c] * colours[n][d];
        }
      }
    }
    for (int c = 0; c < 3; ++c) moments[c][c] += kRidge * kRidge;
    double cofactors[3][3], determinant = 0;
    for (int c = 0; c < 3; ++c) {
      const double *u = moments[(c + 1) % 3], *v = moments[(c + 2) % 3];
      for (int d = 0; d < 3; ++d) {
        cofactors[c][d] =
            u[(d + 1) % 3] * v[(d + 2) % 3] - u[(d + 2) % 3] * v[(d + 1) % 3];
      }
      determinant += moments[c][0] * cofactors[c][0];
    }
    // Every term is linear in the nine scores, with these weights.
    float weights[9][kTerms];
    const double gain = problem.detail / determinant;
    for (int n = 0; n < 9; ++n) {
      weights[n][0] = -problem.sharpening * shares[n];
      for (int c = 0; c < 3; ++c) {
        const double *u = cofactors[c], *v = colours[n];
        weights[n][1 + c] =
            gain * shares[n] * (u[0] * v[0] + u[1] * v[1] + u[2] * v[2]);
      }
    }
    weights[4][0] += problem.sharpening + !problem.fine.values;
    for (Index label = 0; label < problem.labels; ++label) {
      float terms[kTerms] = {};
      for (int n = 0; n < 9; ++n) {
        const float score = problem.cells.values[label * size + around[n]];
        for (int t = 0; t < kTerms; ++t) terms[t] += weights[n][t] * score;
      }
      for (int t = 0; t < kTerms; ++t) {
        model[(3 + kTerms * label + t) * size + cell] = terms[t];
      }
    }
  }
}

}  // namespace densegcrf::refine
