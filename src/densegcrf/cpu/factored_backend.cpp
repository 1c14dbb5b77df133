// Shares the factored operations among threads, and adds up their parts.
#include "densegcrf/cpu/factored_backend.hpp"

#include <algorithm>
#include <type_traits>

#include "kernels.hpp"
#include "sharing.hpp"
#include "threads.hpp"

namespace densegcrf {
namespace {

// A thread is worth waking for this many multiplications.
constexpr Index kWorkPerThread = 1 << 18;
// The widest tile, in floats. Blocks are multiples of it.
constexpr int kStrip = 64;
// A block of F and its scores has about this many entries, to stay in cache.
constexpr Index kBlockEntries = 128 << 10;
// Each W_l (FF') joins those of other labels up to this many columns.
constexpr int kJoinedColumns = 512;

int ThreadsFor(Index work, Index pieces, int most) {
  return static_cast<int>(
      std::clamp<Index>(std::min(work / kWorkPerThread, pieces), 1, most));
}

// Whether an image's arrays are likely to come from main memory. Only then does
// prefetching pay.
template <typename T>
bool IsDistant(const FactoredShape& shape) {
  return Bytes<T>(shape.channels + 4 * shape.labels, shape.pixels) >
         kCachedPairBytes;
}

struct Span {
  Index first;
  int count;
};

// One of `parts` nearly equal shares, which start at multiples of `grain`.
Span Share(Index total, int part, int parts, int grain = 1) {
  const Index grains = DivideUp(total, grain);
  const Index first = std::min(total, grains * part / parts * grain);
  const Index end = std::min(total, grains * (part + 1) / parts * grain);
  return {first, static_cast<int>(end - first)};
}

// How the pixels are cut into blocks, and what a thread keeps in its scratch
// memory. It depends on the shape alone, and so F's fingerprint does.
template <typename T>
struct Layout {
  explicit Layout(const FactoredShape& shape, double* memory = nullptr)
      : padded(shape.padded()), joined(std::max(1, kJoinedColumns / padded)) {
    // The cache must also hold the block that is being prefetched.
    const Index entries = kBlockEntries / (IsDistant<T>(shape) ? 3 : 1);
    const Index widest =
        std::clamp<Index>(entries / (padded + 2 * shape.labels), 128, 512) /
        kStrip * kStrip;
    blocks = static_cast<int>(RoundUp(DivideUp(shape.pixels, widest), 2));
    if (shape.pixels <= 2 * kStrip) blocks = 1;
    // Rows are an odd number of cache lines apart, to spread them over sets.
    stride = widest + 16;
    const Index tall = RoundUp(shape.dimension, 4);
    const auto take = [&](Index count) {
      double* start = memory ? memory + size : nullptr;
      size += RoundUp(count, 8);
      return start;
    };
    statistics = reinterpret_cast<Statistics*>(take(sizeof(Statistics) / 8));
    squares = take(padded);
    sums =
        take(std::max(Index{shape.labels} * padded, GramSize(shape.dimension)));
    features = reinterpret_cast<T*>(take(padded * stride));
    scores = take(shape.labels * 2 * stride);
    weights = take(
        std::max<Index>(tall * (padded + 8), Index{shape.labels} * padded));
    products = take(tall * std::max<Index>(stride, joined * padded + 16));
  }

  int padded, joined, blocks;
  Index stride, size = 0;
  Statistics* statistics;
  double* squares;
  double* sums;  // y, or part of AA'.
  T* features;
  double *scores, *weights, *products;  // In double, or in T.
};

template <typename V>
Rows<V> As(double* memory, Index stride) {
  return {reinterpret_cast<V*>(memory), stride};
}

template <typename V>
Rows<const V> Const(Rows<V> rows) {
  return {rows.data, rows.stride};
}

// A block of pixels. In scratch memory it is padded with zeros to `width`.
struct Block : Span {
  int width, number;
  Span next;  // The block to prefetch, or an empty span.

  // That block's part of some rows, which are `stride` apart.
  template <typename T>
  Upcoming Next(const T* data, int rows, Index stride) const {
    return {data + next.first, Bytes<T>(1, stride), next.count ? rows : 0,
            static_cast<int>(Bytes<T>(1, next.count))};
  }
};

// Calls visit(block, layout) on each block, after start(layout) in each thread.
template <typename T, typename Start, typename Visit>
void ForEachPixelBlock(const FactoredShape& shape, const Team& team,
                       const Start& start, const Visit& visit) {
  RunParts(team.threads, [&](int thread) {
    const Layout<T> layout(shape, team.ScratchOf(thread));
    start(layout);
    const Span own = Share(layout.blocks, thread, team.threads);
    for (int number = own.first; number < own.first + own.count; ++number) {
      const Span span = Share(shape.pixels, number, layout.blocks, kStrip);
      const int width = static_cast<int>(RoundUp(span.count, 16));
      const Span next =
          IsDistant<T>(shape) && number + 1 < own.first + own.count
              ? Share(shape.pixels, number + 1, layout.blocks, kStrip)
              : Span{};
      if (width > 0) visit(Block{span, width, number, next}, layout);
    }
  });
}

// The rows of F that AddDots() reads, which go by fours.
int DottedRows(const FactoredShape& shape) {
  return static_cast<int>(RoundUp(shape.channels + 1, 4));
}

// Copies a block of F's rows from `first` on, with the constant row.
template <typename T>
Rows<const T> PackFeatures(const Factors<T>& a, const Block& block,
                           const Layout<T>& layout, int first = 0) {
  const auto row = [&](int i) { return layout.features + i * layout.stride; };
  PassKernelsFor<T, T>().copy_rows(
      {a.features + first * a.pixels + block.first, a.pixels},
      a.channels - first, block.count, block.width,
      {row(first), layout.stride});
  for (int i = a.channels; i < DottedRows(a); ++i) {
    std::fill_n(row(i), block.width, T{0});
  }
  std::fill_n(row(a.channels), block.count, a.constant);
  return {layout.features, layout.stride};
}

// A block of F for a pass. A copy would take as long as a product with a few
// labels, so its C rows are read where they are, unless they need padding or
// would all compete for the same cache sets.
template <typename T>
class PassFeatures {
 public:
  PassFeatures(const Factors<T>& a, const Block& block, const Layout<T>& layout)
      : a_(a), block_(block), layout_(layout), split_(a.channels / 4 * 4) {
    const bool copy =
        block.count != block.width || Bytes<T>(1, a.pixels) % 2048 == 0;
    const Rows<const T> packed =
        PackFeatures(a, block, layout, copy ? 0 : split_);
    rows_ = copy ? packed : Rows<const T>{a.features + block.first, a.pixels};
  }

  Rows<const T> rows() const { return rows_; }

  // Adds to the thread's y, and prefetches the next block of F and of `v`.
  template <typename V>
  void AddProducts(Rows<V> scores, const T* v) const {
    const auto add_dots = PassKernelsFor<T, V>().add_dots;
    add_dots({a_.labels,
              block_.width,
              split_,
              Const(scores),
              rows_,
              {layout_.sums, layout_.padded},
              false,
              {block_.Next(a_.features, a_.channels, a_.pixels),
               block_.Next(v, a_.labels, a_.pixels)}});
    add_dots({a_.labels,
              block_.width,
              4,
              Const(scores),
              {layout_.features + split_ * layout_.stride, layout_.stride},
              {layout_.sums + split_, layout_.padded},
              false});
  }

 private:
  const Factors<T>& a_;
  const Block& block_;
  const Layout<T>& layout_;
  int split_;
  Rows<const T> rows_;
};

// out = the sum over threads of `count` doubles at part(layout).
template <typename T, typename Part>
void AddUp(const FactoredShape& shape, const Team& team, Index count,
           const Part& part, double* out) {
  for (int thread = 0; thread < team.threads; ++thread) {
    const double* in = part(Layout<T>(shape, team.ScratchOf(thread)));
    if (thread == 0) std::copy_n(in, count, out);
    for (Index i = 0; thread > 0 && i < count; ++i) out[i] += in[i];
  }
}

// Each thread starts with zeros for y and its other sums ...
template <typename T>
auto ClearSums(const FactoredShape& shape) {
  return [&](const Layout<T>& layout) {
    *layout.statistics = {};
    std::fill_n(layout.squares, layout.padded, 0.0);
    std::fill_n(layout.sums, Index{shape.labels} * layout.padded, 0.0);
  };
}

// ... and they end in y, and in the result.
template <typename T>
Statistics CollectSums(const FactoredShape& shape, const Team& team,
                       double* y) {
  AddUp<T>(
      shape, team, Index{shape.labels} * shape.padded(),
      [](const Layout<T>& layout) { return layout.sums; }, y);
  Statistics total = {};
  for (int thread = 0; thread < team.threads; ++thread) {
    AddTo(&total, *Layout<T>(shape, team.ScratchOf(thread)).statistics);
  }
  return total;
}

// W_l in V, where it is or as a copy.
template <typename V, typename T>
Rows<const V> WeightsOf(const Factors<T>& a, int label,
                        const Layout<T>& layout) {
  const Rows<const T> own{a.weights + Index{label} * layout.padded,
                          Index{a.labels} * layout.padded};
  if constexpr (std::is_same_v<T, V>) {
    return own;
  } else {
    const Rows<V> wide = As<V>(layout.weights, layout.padded + 8);
    PassKernelsFor<T, V>().copy_rows(own, a.dimension, layout.padded,
                                     layout.padded, wide);
    return Const(wide);
  }
}

// Whether AA' is taken as S + S', from half of FF'. That halves the products
// with FF', but doubles those with W', which are otherwise symmetric.
bool UsesHalfGram(const FactoredShape& shape) {
  return shape.channels > shape.dimension + kStrip;
}

bool MayUseGram(const FactoredShape& shape) {
  return CheaperRoute(shape) == Route::kFeatureGram;
}

// FF' is kept as strips of kStrip columns, each of which is contiguous.
Index FeatureGramSize(const FactoredShape& shape) {
  return MayUseGram(shape) ? RoundUp(shape.padded(), kStrip) * shape.padded()
                           : 0;
}

}  // namespace

template <typename T>
void CpuFactoredBackend<T>::PackWeights(const FactoredShape& shape,
                                        const T* weight, const T* bias,
                                        T* packed, double* squares) {
  const auto copy_rows = PassKernelsFor<T, T>().copy_rows;
  const auto add_squares = KernelsFor<T>().add_squares;
  const int channels = shape.channels, padded = shape.padded();
  const Index rows = Index{shape.dimension} * shape.labels;
  const int threads = ThreadsFor(4 * rows * padded, rows, AvailableThreads());
  double* sums = ReserveScratch(Index{threads} * padded);
  RunParts(threads, [&](int thread) {
    double* own = sums + thread * padded;
    std::fill_n(own, padded, 0.0);
    const Span span = Share(rows, thread, threads);
    for (Index row = span.first; row < span.first + span.count; ++row) {
      T* out = packed + row * padded;
      copy_rows({weight + row * channels, channels}, 1, channels, padded,
                {out, padded});
      add_squares(channels, out, own);
      if (!bias) continue;
      out[channels] = bias[row];
      own[channels] += double{bias[row]} * bias[row];
    }
  });
  std::fill_n(squares, padded + 1, 0.0);
  for (Index i = 0; i < Index{threads} * padded; ++i) {
    squares[i % padded] += sums[i];
    squares[padded] += sums[i];
  }
}

template <typename T>
void CpuFactoredBackend<T>::Multiply(int depth, int rows, Index columns,
                                     const T* left, const T* right,
                                     bool accumulate, T* out) const {
  const auto mix = PassKernelsFor<T, T>().mix;
  const int threads =
      ThreadsFor((depth + 4) * Index{rows} * columns, rows, AvailableThreads());
  // This much of the right matrix stays in cache.
  const Index width = RoundUp(DivideUp(kBlockEntries, depth), kStrip);
  RunParts(threads, [&](int thread) {
    const Span span = Share(rows, thread, threads);
    for (Index j = 0; j < columns; j += width) {
      mix({span.count,
           depth,
           static_cast<int>(std::min(width, columns - j)),
           left + span.first,
           1,
           rows,
           {right + j, columns},
           {out + span.first * columns + j, columns},
           accumulate});
    }
  });
}

template <typename T>
void CpuFactoredBackend<T>::RunImages(
    const FactoredShape& shape,
    const std::function<void(CpuFactoredBackend&, int)>& solve) {
  const Layout<T> layout(shape);
  const Index work = shape.size() * (layout.padded + 16);
  const Index own = std::max(
      layout.size, MayUseGram(shape) ? this->GramScratch(shape.channels) : 0);
  ShareImages(*this, &CpuFactoredBackend::team_, shape.batch,
              ThreadsFor(work, std::max(layout.blocks, shape.labels),
                         AvailableThreads()),
              shape.batch * work >= 2 * kWorkPerThread, true,
              own + FeatureGramSize(shape), solve);
}

template <typename T>
void CpuFactoredBackend<T>::RunRanges(
    Index count, const std::function<void(Index, Index)>& run) const {
  const int threads = ThreadsFor(
      4 * count, count, std::min(this->team_.threads, AvailableThreads()));
  RunParts(threads, [&](int thread) {
    const Span span = Share(count, thread, threads, kStrip);
    run(span.first, span.first + span.count);
  });
}

template <typename T>
template <typename V>
void CpuFactoredBackend<T>::GatherIn(const Factors<T>& a, const T* v, double* y,
                                     double* squares,
                                     Statistics* statistics) const {
  const PassKernels<T, V>& kernels = PassKernelsFor<T, V>();
  ForEachPixelBlock<T>(
      a, this->team_, ClearSums<T>(a),
      [&](const Block& block, const Layout<T>& layout) {
        const PassFeatures<T> features(a, block, layout);
        KernelsFor<T>().inspect_rows(features.rows(), a.channels, block.width,
                                     block.number, layout.squares,
                                     &layout.statistics->fingerprint);
        const Rows<V> scores = As<V>(layout.scores, layout.stride);
        kernels.copy_rows({v + block.first, a.pixels}, a.labels, block.count,
                          block.width, scores);
        for (int label = 0; label < a.labels; ++label) {
          const V* row = scores.data + label * scores.stride;
          layout.statistics->input_squared +=
              KernelsFor<V>().dot(block.width, row, row);
        }
        features.AddProducts(scores, v);
      });
  const Statistics total = CollectSums<T>(a, this->team_, y);
  statistics->fingerprint = total.fingerprint;
  statistics->input_squared = total.input_squared;
  AddUp<T>(
      a, this->team_, a.padded(),
      [](const Layout<T>& layout) { return layout.squares; }, squares);
  squares[a.channels] = 1.0 * a.constant * a.pixels;
}

template <typename T>
void CpuFactoredBackend<T>::Gather(const Factors<T>& a, GramPrecision precision,
                                   const T* v, double* y, double* squares,
                                   Statistics* statistics) const {
  if (precision == GramPrecision::kRough) {
    GatherIn<T>(a, v, y, squares, statistics);
  } else {
    GatherIn<double>(a, v, y, squares, statistics);
  }
}

template <typename T>
template <typename V>
double CpuFactoredBackend<T>::ScatterIn(const Factors<T>& a, double lambda,
                                        const T* b, const double* u, T* x,
                                        double* y) const {
  const PassKernels<T, V>& kernels = PassKernelsFor<T, V>();
  ForEachPixelBlock<T>(
      a, this->team_,
      [&](const Layout<T>& layout) {
        ClearSums<T>(a)(layout);
        std::copy_n(u, Index{a.labels} * layout.padded,
                    As<V>(layout.weights, 0).data);
      },
      [&](const Block& block, const Layout<T>& layout) {
        const PassFeatures<T> features(a, block, layout);
        const Rows<V> scores = As<V>(layout.scores, layout.stride);
        const V* mix = As<V>(layout.weights, 0).data;
        kernels.mix({a.labels, a.channels, block.width, mix, layout.padded, 1,
                     features.rows(), scores, false});
        for (int label = 0; label < a.labels; ++label) {
          const Index offset = label * a.pixels + block.first;
          layout.statistics->x_squared += kernels.finish_scores(
              block.count, static_cast<V>(1 / lambda),
              a.constant * mix[label * layout.padded + a.channels], b + offset,
              scores.data + label * scores.stride, x + offset);
        }
        features.AddProducts(scores, b);
      });
  return CollectSums<T>(a, this->team_, y).x_squared;
}

template <typename T>
void CpuFactoredBackend<T>::Scatter(const Factors<T>& a,
                                    GramPrecision precision, double lambda,
                                    const T* b, const double* u, T* x,
                                    double* y, double* x_squared) const {
  *x_squared = precision == GramPrecision::kRough
                   ? ScatterIn<T>(a, lambda, b, u, x, y)
                   : ScatterIn<double>(a, lambda, b, u, x, y);
}

template <typename T>
void CpuFactoredBackend<T>::Weigh(Matrix<T> w, const double* y,
                                  double* out) const {
  const int threads =
      ThreadsFor(4 * w.rows * w.columns, w.rows, this->team_.threads);
  RunParts(threads, [&](int thread) {
    const Span span = Share(w.rows, thread, threads);
    KernelsFor<T>().weigh({w.data + span.first * w.columns, w.columns,
                           span.count, static_cast<int>(w.columns), 0, false},
                          y, out + span.first);
  });
}

template <typename T>
void CpuFactoredBackend<T>::Unweigh(Matrix<T> w, const double* z,
                                    double* u) const {
  const int threads =
      ThreadsFor(4 * w.rows * w.columns, w.columns / 16, this->team_.threads);
  RunParts(threads, [&](int thread) {
    const Span span = Share(w.columns, thread, threads, 16);
    KernelsFor<T>().unweigh(
        {w.data + span.first, w.columns, w.rows, span.count, 0, false}, z,
        u + span.first);
  });
}

template <typename T>
template <typename V>
void CpuFactoredBackend<T>::SumByBlocks(const Factors<T>& a) const {
  const int tall = static_cast<int>(RoundUp(a.dimension, 4));
  ForEachPixelBlock<T>(
      a, this->team_,
      [&](const Layout<T>& layout) {
        std::fill_n(layout.sums, GramSize(a.dimension), 0.0);
        std::fill_n(layout.products, tall * layout.stride, 0.0);
      },
      [&](const Block& block, const Layout<T>& layout) {
        const Rows<const T> features = PackFeatures(a, block, layout);
        const Rows<V> formed = As<V>(layout.products, layout.stride);
        for (int label = 0; label < a.labels; ++label) {
          const Rows<const V> weights = WeightsOf<V>(a, label, layout);
          PassKernelsFor<T, V>().mix({a.dimension, a.channels + 1, block.width,
                                      weights.data, weights.stride, 1, features,
                                      formed, false});
          PassKernelsFor<V, V>().add_dots(
              {a.dimension,
               block.width,
               tall,
               Const(formed),
               Const(formed),
               {layout.sums, GramStride(a.dimension)},
               true});
        }
      });
}

template <typename T>
template <typename V>
void CpuFactoredBackend<T>::SumByFeatureGram(const Factors<T>& a,
                                             GramPrecision precision) const {
  const Team& team = this->team_;
  const int channels = a.channels, padded = a.padded();
  const bool half = UsesHalfGram(a);
  V* strips = reinterpret_cast<V*>(team.ScratchOf(1) - FeatureGramSize(a));
  const auto entry = [&](int row, int column) -> V& {
    return strips[(Index{column / kStrip} * padded + row) * kStrip +
                  column % kStrip];
  };
  // Half of FF' is its upper triangle, with half of its diagonal.
  const auto depth_of = [&](int column) {
    return half ? std::min(column + kStrip, channels + 1) : channels + 1;
  };
  const auto [gram, row_sums] =
      this->SumGram({a.features, channels, a.pixels}, precision);
  const int gram_stride = GramStride(channels);
  for (int column = 0; column < padded; column += kStrip) {
    const int end = std::min(column + kStrip, channels);
    for (int row = 0; row < depth_of(column); ++row) {
      V* out = &entry(row, column) - column;
      std::fill_n(out + column, kStrip, V{0});
      const double* in = gram + Index{row} * gram_stride;
      for (int j = std::max(row, column); j < end; ++j) {
        out[j] = static_cast<V>(in[j]);
      }
    }
  }
  for (int row = 0; row <= channels; ++row) {
    entry(row, channels) = static_cast<V>(
        a.constant * (row < channels ? row_sums[row] : 1.0 * a.pixels));
    if (half) entry(row, row) /= 2;
    for (int j = 0; !half && j < row; ++j) entry(row, j) = entry(j, row);
  }

  const int tall = static_cast<int>(RoundUp(a.dimension, 4));
  const int stride = GramStride(a.dimension);
  RunParts(team.threads, [&](int thread) {
    const Layout<T> layout(a, team.ScratchOf(thread));
    const Rows<V> products =
        As<V>(layout.products, layout.joined * padded + 16);
    std::fill_n(layout.sums, GramSize(a.dimension), 0.0);
    std::fill_n(products.data + a.dimension * products.stride,
                (tall - a.dimension) * products.stride, V{0});
    const Span own = Share(a.labels, thread, team.threads);
    const int joined = std::is_same_v<T, V> ? layout.joined : 1;
    for (int done = 0; done < own.count; done += joined) {
      const int count = std::min(joined, own.count - done);
      const Rows<const V> weights = WeightsOf<V>(a, own.first + done, layout);
      for (int column = 0; column < padded; column += kStrip) {
        for (int k = 0; k < count; ++k) {
          PassKernelsFor<V, V>().mix(
              {a.dimension,
               depth_of(column),
               std::min(kStrip, padded - column),
               weights.data + k * padded,
               weights.stride,
               1,
               {&entry(0, column), kStrip},
               {products.data + k * padded + column, products.stride},
               false});
        }
      }
      PassKernelsFor<V, V>().add_dots({a.dimension,
                                       count * padded,
                                       tall,
                                       weights,
                                       Const(products),
                                       {layout.sums, stride},
                                       !half});
    }
    for (int i = 0; half && i < a.dimension; ++i) {
      for (int j = i; j < a.dimension; ++j) {
        layout.sums[Index{i} * stride + j] +=
            layout.sums[Index{j} * stride + i];
      }
    }
  });
}

template <typename T>
void CpuFactoredBackend<T>::FactorizeFactors(const Factors<T>& a, double lambda,
                                             Route route,
                                             GramPrecision precision,
                                             double* factor,
                                             double* trace) const {
  const bool rough = precision == GramPrecision::kRough;
  if (route == Route::kBlocks) {
    rough ? SumByBlocks<T>(a) : SumByBlocks<double>(a);
  } else {
    rough ? SumByFeatureGram<T>(a, precision)
          : SumByFeatureGram<double>(a, precision);
  }
  *trace = this->FactorizeSum(a.dimension, lambda,
                              Layout<T>(a, this->team_.scratch).sums, factor);
}

template <typename T>
void CpuFactoredBackend<T>::MixScores(const FactoredShape& shape, const T* mix,
                                      const T* first, const T* second,
                                      T* out) const {
  const PassKernels<T, T>& kernels = PassKernelsFor<T, T>();
  const Index bytes = Bytes<T>(shape.channels, shape.pixels);
  if (bytes > kCachedPairBytes) PreferLargePages(out, bytes);
  ForEachPixelBlock<T>(
      shape, this->team_, [](const Layout<T>&) {},
      [&](const Block& block, const Layout<T>& layout) {
        const Rows<T> scores = As<T>(layout.scores, layout.stride);
        kernels.copy_rows({first + block.first, shape.pixels}, shape.labels,
                          block.count, block.width, scores);
        kernels.copy_rows(
            {second + block.first, shape.pixels}, shape.labels, block.count,
            block.width,
            {scores.data + shape.labels * scores.stride, scores.stride});
        kernels.mix({shape.channels,
                     2 * shape.labels,
                     block.count,
                     mix,
                     1,
                     layout.padded,
                     Const(scores),
                     {out + block.first, shape.pixels},
                     false,
                     block.Next(out, shape.channels, shape.pixels)});
      });
}

template class CpuFactoredBackend<float>;
template class CpuFactoredBackend<double>;

}  // namespace densegcrf
