// cuBLAS is column-major, so it sees the row-major D x N matrix A as the N x D
// matrix A', with a leading dimension of N.
#include <algorithm>
#include <limits>
#include <type_traits>

#include "blas.cuh"
#include "densegcrf/cuda/backend.cuh"
#include "kernels.cuh"

namespace densegcrf {
namespace {

constexpr Index kItemsPerThread = 8;
constexpr Index kMaxDotParts = 256;
constexpr Index kMaxRowParts = 32;
constexpr Index kMinGramColumns = 256;

template <typename T>
dim3 RowGrid(Matrix<T> a) {
  return dim3(a.rows, BlocksFor(a.columns / kItemsPerThread, kMaxRowParts));
}

}  // namespace

template <typename T>
void CudaBackend<T>::Prepare(const Shape& shape) {
  FindStream();
  partial_sums_.Reserve(
      std::max(kMaxDotParts, 2 * kMaxRowParts * shape.dimension));
  wide_x_.Reserve(shape.size);
}

template <typename T>
template <typename U>
void CudaBackend<T>::Dot(Index count, const U* x, const U* y,
                         double* out) const {
  const unsigned parts = BlocksFor(count / kItemsPerThread, kMaxDotParts);
  double* partials = parts == 1 ? out : partial_sums_.data();
  Launch(SumKernel<Product<U>>, parts, stream_, count, {x, y}, partials);
  if (parts > 1)
    Launch(SumKernel<Strided>, 1, stream_, parts, {partials, 1}, out);
}

template <typename T>
void CudaBackend<T>::Gemv(Matrix<T> a, bool transpose, T alpha, const T* x,
                          T beta, T* y) const {
  const int columns = static_cast<int>(a.columns);
  Check(Blas<T>::kGemv(handle_, transpose ? CUBLAS_OP_N : CUBLAS_OP_T, columns,
                       a.rows, &alpha, a.data, columns, x, 1, &beta, y, 1));
}

template <typename T>
template <bool kFingerprint, typename V>
void CudaBackend<T>::MultiplyRows(Matrix<T> a, const V* v, double* av,
                                  Fingerprint* fingerprint) const {
  const dim3 grid = RowGrid(a);
  Launch(RowProductsKernel<kFingerprint, T, V>, grid, stream_, a, v,
         partial_sums_.data());
  Launch(GatherRowsKernel, 1, stream_, a.rows, grid.y, partial_sums_.data(), av,
         fingerprint);
}

template <typename T>
template <typename V>
void CudaBackend<T>::Project(Matrix<T> a, const V* v, double* av,
                             Statistics* statistics) const {
  MultiplyRows<true>(a, v, av, &statistics->fingerprint);
  Dot(a.columns, v, v, &statistics->input_squared);
}

template <typename T>
template <typename V>
void CudaBackend<T>::Expand(Matrix<T> a, double lambda, const T* b,
                            const double* z, V* x, double* residual,
                            Statistics* statistics) const {
  double* wide = wide_x_.data();
  ForEach(a.columns,
          ExpandColumn<T, V>{a, 1 / lambda, b, 1 / lambda, z, wide, x});
  Dot(a.columns, wide, wide, &statistics->x_squared);
  MultiplyRows<false>(a, wide, residual, nullptr);
  ForEach(a.rows, ScaledDifference{lambda, z, residual});
}

template <typename T>
void CudaBackend<T>::Amend(Matrix<T> a, double lambda, const double* step,
                           double, T* x) const {
  ForEach(a.columns,
          ExpandColumn<T, T>{a, 1, x, 1 / lambda, step, wide_x_.data(), x});
}

// One product with so small a result would leave most of a GPU idle. So the
// columns are cut into parts, whose products are then added in double.
template <typename T>
template <typename U>
void CudaBackend<T>::AddProducts(Matrix<U> a, const U* b, bool first,
                                 double* gram) {
  const Index size = FactorSize(a.rows);
  const int parts = static_cast<int>(std::clamp<Index>(
      std::min(a.columns / kMinGramColumns, kScratchEntries / size), 1, 128));
  partial_grams_.Reserve(parts * size);
  U* partials = reinterpret_cast<U*>(partial_grams_.data());
  const int stride = static_cast<int>(a.columns), width = stride / parts;
  const auto multiply = [&](int start, int columns, int count, U beta) {
    const U alpha = 1;
    Check(Blas<U>::kGemms(handle_, CUBLAS_OP_T, CUBLAS_OP_N, a.rows, a.rows,
                          columns, &alpha, a.data + start, stride, columns,
                          b + start, stride, columns, &beta, partials, a.rows,
                          size, count));
  };
  multiply(0, width, parts, 0);
  if (stride % parts) multiply(width * parts, stride % parts, 1, 1);
  ForEach(size, AddParts<U>{partials, parts, size, first, gram});
}

// Right-looking, by blocks; it leaves U, where U'U = m, in the upper triangle.
template <typename T>
void CudaBackend<T>::Cholesky(int size, double* m, double* trace) const {
  const double one = 1, minus_one = -1;
  for (int first = 0; first < size; first += kCholeskyBlock) {
    const int count = std::min(kCholeskyBlock, size - first);
    const int rest = size - first - count;
    double* diagonal = m + Index{first} * (size + 1);
    Launch(SmallCholeskyKernel, 1, stream_, count, diagonal, size, trace);
    if (rest == 0) break;
    double* right = diagonal + Index{count} * size;
    Check(cublasDtrsm(handle_, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_UPPER,
                      CUBLAS_OP_T, CUBLAS_DIAG_NON_UNIT, count, rest, &one,
                      diagonal, size, right, size));
    Check(cublasDsyrk(handle_, CUBLAS_FILL_MODE_UPPER, CUBLAS_OP_T, rest, count,
                      &minus_one, right, size, &one, right + count, size));
  }
}

template <typename T>
void CudaBackend<T>::Factorize(Matrix<T> a, double lambda,
                               GramPrecision precision, double* factor,
                               const T* b, double* ab, Statistics* statistics) {
  Project(a, b, ab, statistics);
  if (precision == GramPrecision::kRough || std::is_same<T, double>::value) {
    AddProducts(a, a.data, true, factor);
  } else {
    const Index widest = std::min(a.columns, kScratchEntries / a.rows);
    panel_.Reserve(widest * a.rows);
    for (Index column = 0; column < a.columns; column += widest) {
      const Index width = std::min(widest, a.columns - column);
      ForEach(width * a.rows,
              WidenPanel<T>{a.data + column, a.columns, width, panel_.data()});
      AddProducts(Matrix<double>{panel_.data(), a.rows, width}, panel_.data(),
                  column == 0, factor);
    }
  }
  FactorizeGram(a.rows, lambda, factor, &statistics->trace);
}

template <typename T>
void CudaBackend<T>::FactorizeGram(int size, double lambda, double* gram,
                                   double* trace) const {
  Launch(SumKernel<Strided>, 1, stream_, size, {gram, size + 1}, trace);
  ForEach(size, AddToDiagonal{lambda, size, gram});
  Cholesky(size, gram, trace);
}

// cuBLAS's sums in float are longer than the CPU kernels'.
template <typename T>
double CudaBackend<T>::RoughError(int, double stiffness) const {
  return 16 * std::numeric_limits<float>::epsilon() * stiffness;
}

template <typename T>
void CudaBackend<T>::Correct(int dimension, const double* factor,
                             double* residual, double* z,
                             Statistics* statistics) const {
  const auto solve = [&](cublasOperation_t operation, double* squared) {
    Check(cublasDtrsv(handle_, CUBLAS_FILL_MODE_UPPER, operation,
                      CUBLAS_DIAG_NON_UNIT, dimension, factor, dimension,
                      residual, 1));
    Dot(dimension, residual, residual, squared);
  };
  solve(CUBLAS_OP_T, &statistics->step_energy);
  solve(CUBLAS_OP_N, &statistics->step_squared);
  ForEach(dimension, Accumulate<double>{1, residual, z});
  Dot(dimension, z, z, &statistics->z_squared);
}

template <typename T>
void CudaBackend<T>::RankTwo(int rows, Index columns, double scale,
                             const double* w, const T* x, const double* z,
                             const T* y, T* out) const {
  Launch(RankTwoKernel<T>, RowGrid(Matrix<T>{out, rows, columns}), stream_,
         columns, scale, w, x, z, y, out);
}

DENSEGCRF_INSTANTIATE_BACKEND(CudaBackend);
template void CudaBackend<float>::AddProducts(Matrix<float>, const float*, bool,
                                              double*);
template void CudaBackend<float>::AddProducts(Matrix<double>, const double*,
                                              bool, double*);
template void CudaBackend<double>::AddProducts(Matrix<double>, const double*,
                                               bool, double*);

}  // namespace densegcrf
