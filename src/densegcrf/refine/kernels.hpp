// The single-threaded steps of sharpening. kernels.cpp is compiled once for
// each instruction set, and each copy fills in one table.
#ifndef DENSEGCRF_REFINE_KERNELS_HPP_
#define DENSEGCRF_REFINE_KERNELS_HPP_

#include <cstdint>

#include "densegcrf/refine/c_api.h"

namespace densegcrf::refine {

using Index = std::int64_t;

constexpr int kStrip = 16;  // Rows solved together, and the most lanes.
constexpr int kBand = 128;  // Columns solved together.
constexpr int kTerms = 4;   // A label's constant, and a slope for each channel.

// Planes that are interpolated bilinearly to the photo's size.
struct Source {
  densegcrf_scores grid;
  Index planes;
  // The pixels from starts[j] to starts[j + 1] lie between columns j and j + 1,
  // at these fractions of the way. Those are padded by kStrip.
  const Index* starts;
  const float* fractions;
};

struct Job {
  densegcrf_refinement problem;
  float* const* planes;
  // Each of height x width: the photo's three channels, the confidence, and the
  // weights of the edges to the right and down.
  float *channels, *confidence, *right, *down;
  // `model` has the cells' three mean channels, then kTerms planes a label.
  Source model, fine;
};

// Writes the cells' means, and then the labels' terms, for these rows of cells.
void AverageCells(const Job& job, Index begin, Index end, float* scratch,
                  float* model);
void FitCells(const Job& job, Index begin, Index end, float* model);

// In the order of their use. Each takes a range of rows, strips or bands.
struct Kernels {
  void (*split)(const Job&, Index begin, Index end);
  void (*weigh)(const Job&, Index begin, Index end, float* scratch);
  void (*enlarge)(const Job&, Index begin, Index end, float* scratch);
  void (*solve_rows)(const Job&, float scale, Index begin, Index end,
                     float* scratch);
  void (*solve_columns)(const Job&, float scale, Index begin, Index end,
                        float* scratch);
};

extern const Kernels kKernels_baseline, kKernels_avx2, kKernels_avx512;

}  // namespace densegcrf::refine

#endif  // DENSEGCRF_REFINE_KERNELS_HPP_
