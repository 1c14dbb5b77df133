#include "densegcrf/refine/c_api.h"

#include <algorithm>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

#include "../cpu/threads.hpp"
#include "densegcrf/cpu/backend.hpp"
#include "kernels.hpp"

namespace densegcrf::refine {
namespace {

constexpr Index kLongestSide = 1 << 24, kPixelsPerThread = 1 << 14;
// Each round solves the rows and then the columns, with this share of the
// weights. The weaker rounds remove the streaks of the stronger ones (Min et
// al., "Fast global image smoothing based on weighted least squares", 2014).
constexpr double kShares[] = {16 / 21., 4 / 21., 1 / 21.};

const Kernels& ChooseKernels() {
#ifdef __x86_64__
  const std::string name = InstructionSet();
  if (name == "avx512") return kKernels_avx512;
  if (name == "avx2") return kKernels_avx2;
#endif
  return kKernels_baseline;
}

// Where a grid's columns fall among the pixels.
struct Columns {
  Columns(const densegcrf_axis& axis, Index width)
      : starts(axis.count + 1, width), fractions(width + kStrip) {
    for (Index x = 0, next = 0; x < width; ++x) {
      const double place =
          std::clamp<double>((x - axis.first) / axis.step, 0, axis.count - 1);
      while (next <= place) starts[next++] = x;
      fractions[x] = place - (next - 1);
    }
  }
  std::vector<Index> starts;
  std::vector<float> fractions;
};

struct alignas(kStrip * sizeof(float)) Aligned {
  float values[kStrip];
};

// A thread's, for any step.
Index ScratchVectors(const Job& job) {
  const densegcrf_refinement& problem = job.problem;
  const Index rows =
      3 + problem.labels + 2 * (job.model.planes + job.fine.planes);
  return std::max({rows * (problem.width / kStrip + 2), 3 * problem.width,
                   2 * problem.height * kBand / kStrip});
}

void Refine(const densegcrf_refinement& problem, float* const* planes) {
  const Kernels& kernels = ChooseKernels();
  const Index height = problem.height, width = problem.width;
  const Index size = height * width, terms = 3 + kTerms * problem.labels;
  const auto& [values, rows, columns] = problem.cells;
  const std::unique_ptr<float[]> pixels(new float[6 * size + kStrip]);
  const std::unique_ptr<float[]> model(
      new float[terms * rows.count * columns.count]);
  float* const channels = pixels.get() + 3 * size;
  std::fill_n(channels + 3 * size, kStrip, 0.f);  // Vectors overrun a row.
  const Columns coarse(columns, width),
      fine(problem.fine.values ? problem.fine.columns : columns, width);
  const Job job{problem,
                planes,
                channels,
                pixels.get(),
                pixels.get() + size,
                pixels.get() + 2 * size,
                {{model.get(), rows, columns},
                 terms,
                 coarse.starts.data(),
                 coarse.fractions.data()},
                {problem.fine, problem.fine.values ? problem.labels : 0,
                 fine.starts.data(), fine.fractions.data()}};

  const int threads =
      std::clamp<Index>(size / kPixelsPerThread, 1, AvailableThreads());
  const Index each = ScratchVectors(job);
  std::vector<Aligned> scratch(threads * each);
  const auto share = [&](Index count, const auto& work) {
    RunParts(threads, [&](int part) {
      const Index begin = count * part / threads;
      const Index end = count * (part + 1) / threads;
      if (begin < end) work(begin, end, scratch[part * each].values);
    });
  };
  share(height, [&](Index begin, Index end, float*) {
    kernels.split(job, begin, end);
  });
  share(rows.count, [&](Index begin, Index end, float* own) {
    AverageCells(job, begin, end, own, model.get());
  });
  share(rows.count, [&](Index begin, Index end, float*) {
    FitCells(job, begin, end, model.get());
  });
  share(height, [&](Index begin, Index end, float* own) {
    kernels.weigh(job, begin, end, own);
    kernels.enlarge(job, begin, end, own);
  });
  for (const double part : kShares) {
    const float scale = part * problem.smoothing;
    share((height - 1) / kStrip + 1, [&](Index begin, Index end, float* own) {
      kernels.solve_rows(job, scale, begin, end, own);
    });
    share((width - 1) / kBand + 1, [&](Index begin, Index end, float* own) {
      kernels.solve_columns(job, scale, begin, end, own);
    });
  }
}

bool Fits(Index rows, Index columns) {
  return std::min(rows, columns) > 0 && std::max(rows, columns) <= kLongestSide;
}

}  // namespace
}  // namespace densegcrf::refine

int densegcrf_refine(const densegcrf_refinement* problem,
                     float* const* planes) {
  using densegcrf::refine::Fits;
  const densegcrf_scores &cells = problem->cells, &fine = problem->fine;
  if (problem->labels < 1 || !Fits(problem->height, problem->width) ||
      !Fits(cells.rows.count, cells.columns.count) ||
      (fine.values && !Fits(fine.rows.count, fine.columns.count))) {
    return DENSEGCRF_BAD_INPUT;
  }
  try {
    densegcrf::refine::Refine(*problem, planes);
    return DENSEGCRF_OK;
  } catch (const std::invalid_argument&) {
    return DENSEGCRF_BAD_INPUT;
  } catch (const std::bad_alloc&) {
    return DENSEGCRF_OUT_OF_MEMORY;
  }
}
