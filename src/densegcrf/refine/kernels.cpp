#include "kernels.hpp"

#include "../cpu/simd.hpp"

namespace densegcrf::refine {
namespace {

using Floats = Vector<float>;
constexpr int kWidth = kLanes<float>;
constexpr float kLeastConfidence = 0.05f, kLeastWeight = 0.003f;

template <typename T>
DENSEGCRF_INLINE T Min(T a, T b) {
  return a < b ? a : b;
}
template <typename T>
DENSEGCRF_INLINE T Max(T a, T b) {
  return a > b ? a : b;
}

// For x <= 0, to 4e-6 of itself. It stops at e^-30, well clear of denormals.
DENSEGCRF_INLINE float Exp(float x) {
  x = Max(x, -30.f);
  const int power = static_cast<int>(x * 1.442695f - 0.5f);
  const float r = x - power * 0.6931472f;
  const int bits = (power + 127) << 23;
  float scale;
  __builtin_memcpy(&scale, &bits, sizeof scale);
  const float tail = 1 / 6.f + r * (1 / 24.f + r * (1 / 120.f));
  return scale * (1 + r * (1 + r * (0.5f + r * tail)));
}

void Split(const Job& job, Index begin, Index end) {
  const Index width = job.problem.width, size = job.problem.height * width;
  const std::uint8_t* __restrict photo = job.problem.photo;
  float* __restrict channels = job.channels;
#pragma GCC ivdep
  for (Index i = begin * width; i < end * width; ++i) {
    for (int c = 0; c < 3; ++c) channels[c * size + i] = photo[3 * i + c];
  }
}

// Row y of each channel, blurred by (1, 2, 1) / 4 both ways.
void Blur(const Job& job, Index y, float* __restrict sums,
          float* __restrict out) {
  const Index height = job.problem.height, width = job.problem.width;
  for (int c = 0; c < 3; ++c, out += width) {
    const float* row = job.channels + (c * height + y) * width;
    const float *above = y ? row - width : row,
                *below = y + 1 < height ? row + width : row;
    for (Index x = 0; x < width; ++x) {
      sums[x + 1] = above[x] + 2 * row[x] + below[x];
    }
    sums[0] = sums[1], sums[width + 1] = sums[width];
    for (Index x = 0; x < width; ++x) {
      out[x] = (sums[x] + 2 * sums[x + 1] + sums[x + 2]) / 16;
    }
  }
}

// Of pixels a and b, whose channels are `stride` apart.
DENSEGCRF_INLINE float SquaredStep(const float* a, const float* b,
                                   Index stride) {
  float sum = 0;
  for (int c = 0; c < 3; ++c) {
    sum += (a[c * stride] - b[c * stride]) * (a[c * stride] - b[c * stride]);
  }
  return sum;
}

void Weigh(const Job& job, Index begin, Index end, float* scratch) {
  const Index height = job.problem.height, width = job.problem.width;
  const float rate = -1 / job.problem.colour;
  const auto row = [&](Index y) { return scratch + y % 2 * 3 * width; };
  float* sums = scratch + 6 * width;
  Blur(job, begin, sums, row(begin));
  for (Index y = begin; y < end; ++y) {
    const float *raw = job.channels + y * width, *blurred = row(y);
    // Blurring hides noise, but would cut the pixels beside a crisp edge off
    // from their own side. So the raw step bounds the blurred one.
    const auto weigh = [&](const float* next_raw, const float* next_blurred,
                           Index count, float* __restrict weights) {
      for (Index x = 0; x < count; ++x) {
        const float square =
            Min(SquaredStep(raw + x, next_raw + x, height * width),
                SquaredStep(blurred + x, next_blurred + x, width));
        weights[x] = Exp(rate * __builtin_sqrtf(square)) + kLeastWeight;
      }
      for (Index x = count; x < width; ++x) weights[x] = 0;
    };
    const bool last = y + 1 == height;
    if (!last) Blur(job, y + 1, sums, row(y + 1));
    weigh(raw + 1, blurred + 1, width - 1, job.right + y * width);
    weigh(raw + width, row(y + 1), last ? 0 : width, job.down + y * width);
  }
}

// Interpolates a source. It keeps the two rows of cells around the current row
// of pixels, at the photo's width.
class Enlarger {
 public:
  Enlarger(const Source& source, Index stride, float* scratch)
      : source_(source), stride_(stride), scratch_(scratch) {}

  void MoveTo(Index y) {
    const densegcrf_axis& rows = source_.grid.rows;
    const double place = Max((y - rows.first) / rows.step, 0.0);
    const Index above = Min<Index>(place, rows.count - 1);
    const Index below = Min(above + 1, rows.count - 1);
    fraction_ = place - above;
    above_ = Widened(above), below_ = Widened(below);
  }

  DENSEGCRF_INLINE Floats At(Index plane, Index x) const {
    const Floats above = Load(above_ + plane * stride_ + x);
    return above + fraction_ * (Load(below_ + plane * stride_ + x) - above);
  }

 private:
  const float* Widened(Index row) {
    float* const slot = scratch_ + row % 2 * source_.planes * stride_;
    if (held_[row % 2] == row) return slot;
    held_[row % 2] = row;
    const Index count = source_.grid.columns.count, *starts = source_.starts;
    const float* fractions = source_.fractions;
    for (Index plane = 0; plane < source_.planes; ++plane) {
      const float* from =
          source_.grid.values + (plane * source_.grid.rows.count + row) * count;
      float* to = slot + plane * stride_;
      for (Index j = 0; j < count; ++j) {
        const float left = from[j], rise = from[Min(j + 1, count - 1)] - left;
        // What runs past a cell's end is overwritten by the next one.
        for (Index x = starts[j]; x < starts[j + 1]; x += kWidth) {
          Store<float>(left + rise * Load(fractions + x), to + x);
        }
      }
    }
    return slot;
  }

  const Source& source_;
  const Index stride_;
  float* const scratch_;
  Index held_[2] = {-1, -1};
  const float *above_ = nullptr, *below_ = nullptr;
  float fraction_ = 0;
};

// Writes the probabilities that the solves start from, and their confidence.
void Enlarge(const Job& job, Index begin, Index end, float* scratch) {
  const Index height = job.problem.height, width = job.problem.width;
  const Index labels = job.problem.labels;
  const Index stride = (width / kStrip + 2) * kStrip;
  float* __restrict top = scratch;
  float* __restrict second = top + stride;
  float* __restrict sum = second + stride;
  float* scores = sum + stride;
  Enlarger model(job.model, stride, scores + labels * stride);
  Enlarger fine(job.fine, stride,
                scores + (labels + 2 * job.model.planes) * stride);
  for (Index y = begin; y < end; ++y) {
    model.MoveTo(y);
    if (job.fine.planes) fine.MoveTo(y);
    for (Index x = 0; x < width; x += kWidth) {
      Floats colour[3], best = Floats{} - 1e30f, next = best;
      for (int c = 0; c < 3; ++c) {
        colour[c] =
            Load(job.channels + (c * height + y) * width + x) - model.At(c, x);
      }
      for (Index label = 0; label < labels; ++label) {
        const Index first = 3 + kTerms * label;
        Floats score = model.At(first, x);
        for (int c = 0; c < 3; ++c) {
          score += colour[c] * model.At(first + 1 + c, x);
        }
        if (job.fine.planes) score += fine.At(label, x);
        Store<float>(score, scores + label * stride + x);
        next = Max(next, Min(best, score)), best = Max(best, score);
      }
      Store<float>(best, top + x), Store<float>(next, second + x);
      Store<float>(Floats{}, sum + x);
    }
    const Index whole = (width + kWidth - 1) / kWidth * kWidth;
    for (Index label = 0; label < labels; ++label) {
      float* __restrict row = scores + label * stride;
      for (Index x = 0; x < whole; ++x) sum[x] += row[x] = Exp(row[x] - top[x]);
    }
    float* __restrict confidence = job.confidence + y * width;
    for (Index x = 0; x < width; ++x) {
      sum[x] = 1 / sum[x];
      const float lead = (1 - Exp(second[x] - top[x])) * sum[x];
      confidence[x] = lead * lead * (lead * lead) + kLeastConfidence;
    }
    for (Index label = 0; label < labels; ++label) {
      float* __restrict out = job.planes[label] + y * width;
      const float* row = scores + label * stride;
      for (Index x = 0; x < width; ++x) out[x] = row[x] * sum[x];
    }
  }
}

// Gaussian elimination of (C + Laplacian(w)) x = C t along a line, in a form
// with no subtraction. `carried` is the confidence that the earlier pixels pass
// on. Going out, a pixel takes the share `out` of its value from the one before
// it; coming back, the share `back` from the one after it.
template <typename T>
DENSEGCRF_INLINE void Eliminate(T confidence, T weight, T& carried, T& out,
                                T& back) {
  const T total = confidence + carried;
  out = carried / total;
  back = weight / (total + weight);
  carried = total * back;
}

// Only the last operation waits for `other`.
template <typename T>
DENSEGCRF_INLINE T Mix(T own, T share, T other) {
  return InRegister(own - share * own) + share * other;
}

template <int kHalf, int... kLane>
DENSEGCRF_INLINE Floats Zip(Floats a, Floats b,
                            std::integer_sequence<int, kLane...>) {
#define DENSEGCRF_SOURCE (kHalf * kWidth / 2 + kLane / 2 + kLane % 2 * kWidth)
#ifdef __clang__
  return __builtin_shufflevector(a, b, DENSEGCRF_SOURCE...);
#else
  return __builtin_shuffle(a, b, Vector<std::int32_t>{DENSEGCRF_SOURCE...});
#endif
#undef DENSEGCRF_SOURCE
}

DENSEGCRF_INLINE void Transpose(Floats (&tile)[kWidth]) {
  constexpr std::make_integer_sequence<int, kWidth> kAll;
  DENSEGCRF_UNROLL
  for (int round = 0; round < __builtin_ctz(kWidth); ++round) {
    Floats zipped[kWidth];
    DENSEGCRF_UNROLL
    for (int i = 0; i < kWidth / 2; ++i) {
      zipped[2 * i] = Zip<0>(tile[i], tile[i + kWidth / 2], kAll);
      zipped[2 * i + 1] = Zip<1>(tile[i], tile[i + kWidth / 2], kAll);
    }
    DENSEGCRF_UNROLL
    for (int i = 0; i < kWidth; ++i) tile[i] = zipped[i];
  }
}

// Copies between the rows at these offsets in a plane and `line`, which has a
// vector for each column.
template <bool kToLine>
void Turn(float* plane, const Index* rows, Index width, Floats* line) {
  if (width < kWidth) {
    for (Index x = 0; x < width; ++x) {
      for (int i = 0; i < kWidth; ++i) {
        if (kToLine) line[x][i] = plane[rows[i] + x];
        plane[rows[i] + x] = line[x][i];
      }
    }
    return;
  }
  for (Index next = 0; next < width; next += kWidth) {
    const Index x = Min(next, width - kWidth);
    Floats tile[kWidth];
    DENSEGCRF_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      tile[i] = kToLine ? Load(plane + rows[i] + x) : line[x + i];
    }
    Transpose(tile);
    DENSEGCRF_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      if constexpr (kToLine) {
        line[x + i] = tile[i];
      } else {
        Store<float>(tile[i], plane + rows[i] + x);
      }
    }
  }
}

void SolveRows(const Job& job, float scale, Index begin, Index end,
               float* scratch) {
  const Index height = job.problem.height, width = job.problem.width;
  Floats *out = reinterpret_cast<Floats*>(scratch), *back = out + width;
  Floats* line = back + width;
  for (Index y = begin * kStrip; y < Min(end * kStrip, height); y += kWidth) {
    Index rows[kWidth];  // Spare lanes repeat the last row.
    for (int i = 0; i < kWidth; ++i) rows[i] = Min(y + i, height - 1) * width;
    Turn<true>(job.confidence, rows, width, out);
    Turn<true>(job.right, rows, width, back);
    Floats carried{};
    for (Index x = 0; x < width; ++x) {
      Eliminate(out[x], scale * back[x], carried, out[x], back[x]);
    }
    for (Index label = 0; label < job.problem.labels; ++label) {
      Turn<true>(job.planes[label], rows, width, line);
      Floats last{};
      for (Index x = 0; x < width; ++x) {
        line[x] = last = Mix(line[x], out[x], last);
      }
      for (Index x = width; x--;) line[x] = last = Mix(line[x], back[x], last);
      Turn<false>(job.planes[label], rows, width, line);
    }
  }
}

DENSEGCRF_INLINE void MixRows(float* __restrict row, const float* shares,
                              const float* other, Index count) {
  for (Index x = 0; x < count; ++x) row[x] += shares[x] * (other[x] - row[x]);
}

void SolveColumns(const Job& job, float scale, Index begin, Index end,
                  float* scratch) {
  const Index height = job.problem.height, width = job.problem.width;
  float* __restrict out = scratch;
  float* __restrict back = scratch + height * kBand;
  for (Index left = begin * kBand; left < Min(end * kBand, width);
       left += kBand) {
    const Index count = Min<Index>(kBand, width - left);
    const float *confidence = job.confidence + left, *down = job.down + left;
    float carried[kBand] = {};
    for (Index y = 0; y < height; ++y) {
      for (Index x = 0; x < count; ++x) {
        Eliminate(confidence[y * width + x], scale * down[y * width + x],
                  carried[x], out[y * kBand + x], back[y * kBand + x]);
      }
    }
    for (Index label = 0; label < job.problem.labels; ++label) {
      float* row = job.planes[label] + left;
      for (Index y = 1; y < height; ++y) {
        row += width;
        MixRows(row, out + y * kBand, row - width, count);
      }
      for (Index y = height - 1; y--;) {
        row -= width;
        MixRows(row, back + y * kBand, row + width, count);
      }
    }
  }
}

}  // namespace

const Kernels DENSEGCRF_TABLE = {Split, Weigh, Enlarge, SolveRows,
                                 SolveColumns};

}  // namespace densegcrf::refine
