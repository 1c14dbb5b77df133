// The single-threaded hot loops. kernels.cpp is compiled once for each
// instruction set, and each copy fills in one table.
#ifndef DENSEGCRF_CPU_KERNELS_HPP_
#define DENSEGCRF_CPU_KERNELS_HPP_

#include <type_traits>

#include "densegcrf/backend.hpp"

namespace densegcrf {

// A is visited at most this many columns at a time, so that whatever else is
// done to those columns finds them in cache.
constexpr int kChunk = 1024;
// A packed row of a chunk is one cache line longer than its data, which spreads
// the rows over the cache's sets.
constexpr int kPackedRowPadding = 64;
// D x D matrices have rows and columns up to a multiple of this.
constexpr int kGramAlignment = 8;
// A tile may run past the last row by fewer than this many rows.
constexpr int kMaxTileRows = 8;

// The norm of the int16 entries that are summed in one lane: below sqrt(2^31).
constexpr int kInt16Norm = 46000;

template <typename T>
struct Chunk {
  const T* data;
  Index stride;
  int rows;
  int columns;  // At most kChunk.
  Index number;
  bool distant;  // A is too large for the caches, so prefetching pays.
};

// The general sparse G-CRF's edges in one direction, from a run of pixels. Here
// and in the kernels that take one, pointers are to the run's first pixel.
template <typename T>
struct Run {
  const T* weights;  // L x L planes.
  const T* inside;   // 1 where a pixel has this edge, and 0 elsewhere.
  int labels;
  Index pixels;  // In a plane.
  Index offset;  // From an edge's start to its end.
  Index count;

  __attribute__((always_inline)) Index Plane(int l, int m) const {
    return (Index{l} * labels + m) * pixels;
  }
};

// Adds to L planes of sums, which are `stride` apart.
template <typename T, typename V>
using EdgeKernel = void (*)(Run<T> run, const V* x, V* sums, Index stride);

template <typename T>
struct Rows {
  T* data;
  Index stride;
};

// Pieces of rows that will soon be used. A product prefetches them as it goes.
struct Upcoming {
  const void* data = nullptr;
  Index stride = 0;  // In bytes, like the width.
  int rows = 0, width = 0;
};

// out (+)= left right, which is rows x columns. left may be transposed, by its
// steps. The right rows are read up to a whole vector.
template <typename T, typename V>
struct Mixing {
  int rows, depth, columns;
  const V* left;
  Index row_step, depth_step;
  Rows<const T> right;
  Rows<V> out;
  bool accumulate;
  Upcoming upcoming = {};
};

// out += left right', which is rows x columns. The depth is a multiple of 16,
// and the columns of 4. If `upper`, what is below the diagonal may be skipped.
template <typename T, typename V>
struct Dotting {
  int rows, depth, columns;
  Rows<const V> left;
  Rows<const T> right;
  Rows<double> out;
  bool upper;
  Upcoming upcoming[2] = {};
};

// Vectors of length N point at the chunk's first column, and sums are added to.
template <typename T, typename V>
struct PassKernels {
  void (*project)(const Chunk<T>& a, const V* v, double* av,
                  Statistics* statistics);
  void (*expand)(const Chunk<T>& a, double lambda, const T* b, const double* z,
                 V* x, double* ax, Statistics* statistics);
  EdgeKernel<T, V> add_pulls;
  void (*mix)(const Mixing<T, V>& product);
  void (*add_dots)(const Dotting<T, V>& product);
  // Pads each row with zeros to `width`, a multiple of 16.
  void (*copy_rows)(Rows<const T> from, int rows, int columns, int width,
                    Rows<V> to);
  // x = wide = scale (b - wide - shift). Returns its sum of squares.
  double (*finish_scores)(int columns, V scale, V shift, const T* b, V* wide,
                          T* x);
};

// Projects v, and adds the chunk's AA' to the upper triangle of gram, and junk
// below it. `packed` has room for stride + kMaxTileRows padded rows of kChunk
// doubles.
template <typename T>
using GramKernel = void (*)(const Chunk<T>& a, const T* v, double* av,
                            Statistics* statistics, void* packed, double* gram,
                            int stride);

template <typename T>
struct TypedKernels {
  PassKernels<T, T> pass;
  PassKernels<T, double> pass_in_double;
  GramKernel<T> precise_gram;
  void (*amend)(const Chunk<T>& a, double lambda, const double* step,
                double norm, T* x);
  double (*dot)(Index count, const T* x, const T* y);
  void (*rank_two)(int rows, int columns, Index stride, double scale,
                   const double* w, const T* x, const double* z, const T* y,
                   T* out, bool distant);
  EdgeKernel<T, T> add_degrees;
  void (*write_slopes)(Run<T> run, const double* x, const double* g, T* out);
  // Adds to each padded row's sum of squares, and to the fingerprint.
  void (*inspect_rows)(Rows<const T> from, int rows, int width, Index number,
                       double* squares, Fingerprint* fingerprint);
  void (*add_squares)(int count, const T* in, double* sums);
  // W y and W'z. These take any number of columns.
  void (*weigh)(const Chunk<T>& w, const double* y, double* out);
  void (*unweigh)(const Chunk<T>& w, const double* z, double* u);
};

struct Hierarchy;

struct Kernels {
  const char* name;
  int (*multigrid)(const Hierarchy& hierarchy, int lanes, float* memory,
                   float target, int max_steps);
  TypedKernels<float> for_float;
  TypedKernels<double> for_double;
  GramKernel<float> float_gram;
  GramKernel<float> int16_gram;  // Null where it would be no faster.
  int float_lanes;
  // Overwrites the upper triangle of the size x size matrix m with U, where
  // U'U = m, but with the reciprocals on the diagonal. False if m isn't
  // positive definite. The size is a multiple of kGramAlignment.
  bool (*cholesky)(int size, double* m);
  // v = (U'U)^-1 v, of which the first `rows` entries exist. Returns v' M^-1 v.
  double (*cholesky_solve)(int rows, int stride, const double* u, double* v);
};

extern const Kernels kBaselineKernels, kAvx2Kernels, kAvx512Kernels;

// Throws std::invalid_argument if DENSEGCRF_SIMD is set to an unknown name.
const Kernels& ActiveKernels();

template <typename T>
const TypedKernels<T>& KernelsFor() {
  if constexpr (std::is_same_v<T, float>) {
    return ActiveKernels().for_float;
  } else {
    return ActiveKernels().for_double;
  }
}

template <typename T, typename V>
const PassKernels<T, V>& PassKernelsFor() {
  if constexpr (std::is_same_v<T, V>) {
    return KernelsFor<T>().pass;
  } else {
    return KernelsFor<T>().pass_in_double;
  }
}

}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_KERNELS_HPP_
