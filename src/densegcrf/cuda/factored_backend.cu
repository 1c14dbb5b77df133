#include <algorithm>
#include <type_traits>

#include "blas.cuh"
#include "densegcrf/cuda/factored_backend.cuh"

namespace densegcrf {
namespace {

// A row-major matrix, which a product may take transposed.
template <typename V>
struct Operand {
  const V* data;
  Index stride;
  cublasOperation_t operation = CUBLAS_OP_N;
};

// out (+)= left right, which is rows x columns. cuBLAS is column-major, so it
// is asked for the transpose.
template <typename V>
void Product(cublasHandle_t handle, Index rows, Index depth, Index columns,
             Operand<V> left, Operand<V> right, bool accumulate, V* out,
             Index stride) {
  const V alpha = 1, beta = accumulate;
  const auto narrow = [](Index size) { return static_cast<int>(size); };
  Check(Blas<V>::kGemms(
      handle, right.operation, left.operation, narrow(columns), narrow(rows),
      narrow(depth), &alpha, right.data, narrow(right.stride), 0, left.data,
      narrow(left.stride), 0, &beta, out, narrow(stride), rows * stride, 1));
}

// Each block sums the squares of one line, whose `count` entries are `step`
// apart.
template <typename T>
__global__ void SquaresKernel(const T* data, Index line_step, Index count,
                              Index step, double* out) {
  double sum = 0;
  for (Index i = threadIdx.x; i < count; i += kBlockThreads) {
    const double entry = data[blockIdx.x * line_step + i * step];
    sum += entry * entry;
  }
  sum = BlockSum(sum);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

struct Assign {
  double value;
  double* out;
  __device__ void operator()(Index i) const { out[i] = value; }
};

template <typename T>
struct PackWeight {
  const T* weight;
  const T* bias;
  int channels, padded;
  T* packed;
  __device__ void operator()(Index i) const {
    const Index row = i / padded, channel = i % padded;
    packed[i] = channel < channels            ? weight[row * channels + channel]
                : channel == channels && bias ? bias[row]
                                              : 0;
  }
};

// Copies `width` columns of the padded F into a contiguous matrix.
template <typename T, typename V>
struct PackPanel {
  const T* features;
  int channels;
  Index pixels, width;
  T constant;
  V* panel;
  __device__ void operator()(Index i) const {
    const Index row = i / width;
    panel[i] = row < channels    ? features[row * pixels + i % width]
               : row == channels ? constant
                                 : 0;
  }
};

// x = wide = scale (b - wide), on `width` columns.
template <typename T>
struct FinishScores {
  double scale;
  Index pixels, width;
  const T* b;
  double* wide;
  T* x;
  __device__ void operator()(Index i) const {
    const Index j = i / width * pixels + i % width;
    wide[j] = scale * (b[j] - wide[j]);
    x[j] = static_cast<T>(wide[j]);
  }
};

template <typename T>
struct CombineRows {
  Matrix<T> w;
  const double* z;
  double* u;
  __device__ void operator()(Index j) const {
    double sum = 0;
    for (int row = 0; row < w.rows; ++row) {
      sum += z[row] * w.data[row * w.columns + j];
    }
    u[j] = sum;
  }
};

template <typename V>
V* Take(DeviceBuffer<double>* buffer, Index count) {
  buffer->Reserve(count);
  return reinterpret_cast<V*>(buffer->data());
}

}  // namespace

template <typename T>
void CudaFactoredBackend<T>::Prepare(const FactoredShape& shape) {
  CudaBackend<T>::Prepare(
      {shape.batch, std::max(shape.channels, shape.dimension), shape.size()});
  unused_.Reserve(1);
}

template <typename T>
void CudaFactoredBackend<T>::PackWeights(const FactoredShape& shape,
                                         const T* weight, const T* bias,
                                         T* packed, double* squares) {
  Prepare(shape);
  const int padded = shape.padded();
  const Index rows = Index{shape.dimension} * shape.labels;
  this->ForEach(rows * padded,
                PackWeight<T>{weight, bias, shape.channels, padded, packed});
  Launch(SquaresKernel<T>, padded, this->stream_, packed, 1, rows, padded,
         squares);
  this->Dot(rows * padded, packed, packed, squares + padded);
}

template <typename T>
void CudaFactoredBackend<T>::Multiply(int depth, int rows, Index columns,
                                      const T* left, const T* right,
                                      bool accumulate, T* out) const {
  Product<T>(this->handle_, rows, depth, columns, {left, rows, CUBLAS_OP_T},
             {right, columns}, accumulate, out, columns);
}

// Calls visit(panel, first column), with panels so narrow that a matrix of
// `tallest` rows and their width fits in scratch memory.
template <typename T>
template <typename V, typename Visit>
void CudaFactoredBackend<T>::ForEachPanel(const Factors<T>& a, Index tallest,
                                          const Visit& visit) {
  const Index widest =
      std::min(a.pixels, std::max<Index>(64, kScratchEntries / tallest));
  V* panel = Take<V>(&features_, widest * a.padded());
  for (Index first = 0; first < a.pixels; first += widest) {
    const Index width = std::min(widest, a.pixels - first);
    this->ForEach(width * a.padded(),
                  PackPanel<T, V>{a.features + first, a.channels, a.pixels,
                                  width, a.constant, panel});
    visit(Matrix<V>{panel, a.padded(), width}, first);
  }
}

template <typename T>
void CudaFactoredBackend<T>::Gather(const Factors<T>& a, GramPrecision,
                                    const T* v, double* y, double* squares,
                                    Statistics* statistics) {
  // Of this, only the fingerprint is kept.
  this->Project(Matrix<T>{a.features, a.channels, a.pixels}, v, squares,
                statistics);
  this->Dot(a.size(), v, v, &statistics->input_squared);
  Launch(SquaresKernel<T>, a.channels, this->stream_, a.features, a.pixels,
         a.pixels, 1, squares);
  this->ForEach(1, Assign{1.0 * a.constant * a.pixels, squares + a.channels});
  double* wide = this->wide_x_.data();
  this->ForEach(a.size(), ScaledCopy<T, double>{1, v, wide});
  ForEachPanel<double>(a, a.padded(), [&](Matrix<double> f, Index first) {
    Product<double>(this->handle_, a.labels, f.columns, f.rows,
                    {wide + first, a.pixels}, {f.data, f.columns, CUBLAS_OP_T},
                    first > 0, y, f.rows);
  });
}

template <typename T>
void CudaFactoredBackend<T>::Scatter(const Factors<T>& a, GramPrecision,
                                     double lambda, const T* b, const double* u,
                                     T* x, double* y, double* x_squared) {
  double* wide = this->wide_x_.data();
  ForEachPanel<double>(a, a.padded(), [&](Matrix<double> f, Index first) {
    Product<double>(this->handle_, a.labels, f.rows, f.columns, {u, f.rows},
                    {f.data, f.columns}, false, wide + first, a.pixels);
    this->ForEach(a.labels * f.columns,
                  FinishScores<T>{1 / lambda, a.pixels, f.columns, b + first,
                                  wide + first, x + first});
    Product<double>(this->handle_, a.labels, f.columns, f.rows,
                    {wide + first, a.pixels}, {f.data, f.columns, CUBLAS_OP_T},
                    first > 0, y, f.rows);
  });
  this->Dot(a.size(), wide, wide, x_squared);
}

template <typename T>
void CudaFactoredBackend<T>::Weigh(Matrix<T> w, const double* y,
                                   double* out) const {
  this->Project(w, y, out, unused_.data());
}

template <typename T>
void CudaFactoredBackend<T>::Unweigh(Matrix<T> w, const double* z,
                                     double* u) const {
  this->ForEach(w.columns, CombineRows<T>{w, z, u});
}

// The weights are (D*L) x padded(), so their product with any matrix, read as D
// rows, has each label's part side by side.
template <typename T>
template <typename V>
void CudaFactoredBackend<T>::SumGram(const Factors<T>& a, Route route,
                                     double* gram) {
  const int padded = a.padded();
  const Index rows = Index{a.dimension} * a.labels;
  const V* weights = nullptr;
  if constexpr (std::is_same<T, V>::value) {
    weights = a.weights;
  } else {
    V* wide = Take<V>(&weights_, rows * padded);
    this->ForEach(rows * padded, ScaledCopy<T, V>{1, a.weights, wide});
    weights = wide;
  }
  const auto weigh = [&](const V* right, Index columns) {
    V* products = Take<V>(&products_, rows * columns);
    Product<V>(this->handle_, rows, padded, columns, {weights, padded},
               {right, columns}, false, products, columns);
    return Matrix<V>{products, a.dimension, a.labels * columns};
  };
  if (route == Route::kBlocks) {
    ForEachPanel<V>(a, std::max<Index>(rows, padded),
                    [&](Matrix<V> f, Index first) {
                      const Matrix<V> formed = weigh(f.data, f.columns);
                      this->AddProducts(formed, formed.data, first == 0, gram);
                    });
    return;
  }
  const Index size = Index{padded} * padded;
  double* sum = Take<double>(&feature_gram_, size);
  ForEachPanel<V>(a, padded, [&](Matrix<V> f, Index first) {
    this->AddProducts(f, f.data, first == 0, sum);
  });
  V* rounded = Take<V>(&features_, size);
  this->ForEach(size, ScaledCopy<double, V>{1, sum, rounded});
  this->AddProducts(weigh(rounded, padded), weights, true, gram);
}

template <typename T>
void CudaFactoredBackend<T>::FactorizeFactors(const Factors<T>& a,
                                              double lambda, Route route,
                                              GramPrecision precision,
                                              double* factor, double* trace) {
  if (precision == GramPrecision::kRough) {
    SumGram<T>(a, route, factor);
  } else {
    SumGram<double>(a, route, factor);
  }
  this->FactorizeGram(a.dimension, lambda, factor, trace);
}

template <typename T>
void CudaFactoredBackend<T>::MixScores(const FactoredShape& shape, const T* mix,
                                       const T* first, const T* second,
                                       T* out) const {
  const Index padded = shape.padded();
  for (const int part : {0, 1}) {
    Product<T>(this->handle_, shape.channels, shape.labels, shape.pixels,
               {mix + part * shape.labels * padded, padded, CUBLAS_OP_T},
               {part ? second : first, shape.pixels}, part, out, shape.pixels);
  }
}

template class CudaFactoredBackend<float>;
template class CudaFactoredBackend<double>;

}  // namespace densegcrf
