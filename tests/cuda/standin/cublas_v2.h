// A stand-in for the cuBLAS calls that the back end makes, written from their
// documented meaning: matrices are column-major and on the device, scalars are
// on the host, an output isn't read if beta is 0, and only the named triangle
// is touched.
#ifndef DENSEGCRF_STANDIN_CUBLAS_V2_H_
#define DENSEGCRF_STANDIN_CUBLAS_V2_H_

#include <algorithm>

#include "cuda_runtime.h"

enum cublasStatus_t { CUBLAS_STATUS_SUCCESS };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cublasFillMode_t { CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER };
enum cublasSideMode_t { CUBLAS_SIDE_LEFT };
enum cublasDiagType_t { CUBLAS_DIAG_NON_UNIT };

struct cublasContext {
  cudaStream_t stream = nullptr;
};
using cublasHandle_t = cublasContext*;

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasSetStream(cublasHandle_t handle,
                                      cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasGetStream(cublasHandle_t handle,
                                      cudaStream_t* stream) {
  *stream = handle->stream;
  return CUBLAS_STATUS_SUCCESS;
}

namespace standin {

// op(data), which is rows x columns.
template <typename T>
struct View {
  View(T* data, cublasOperation_t op, int rows, int columns, int leading)
      : data(data), row_step(op ? leading : 1), column_step(op ? 1 : leading) {
    Require(rows > 0 && columns > 0, "a matrix that isn't empty");
    Require(leading >= (op ? columns : rows), "a leading dimension that fits");
    Require(IsOnDevice(
                data, (&(*this)(rows - 1, columns - 1) + 1 - data) * sizeof(T)),
            "a matrix within one device allocation");
  }
  T& operator()(int i, int j) const {
    return data[i * row_step + j * column_step];
  }
  T* data;
  long row_step, column_step;
};

// C = alpha A B + beta C, wherever wanted(i, j).
template <typename T, typename Wanted>
cublasStatus_t Multiply(cublasHandle_t handle, int m, int n, int k,
                        const T* alpha, View<const T> a, View<const T> b,
                        const T* beta, View<T> c, Wanted wanted) {
  Require(!IsOnDevice(alpha, 1) && !IsOnDevice(beta, 1), "scalars on the host");
  OnDevice(handle->stream, [&] {
    for (int j = 0; j < n; ++j) {
      for (int i = 0; i < m; ++i) {
        if (!wanted(i, j)) continue;
        T sum = 0;
        for (int l = 0; l < k; ++l) sum += a(i, l) * b(l, j);
        c(i, j) = *alpha * sum + (*beta == 0 ? 0 : *beta * c(i, j));
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t Gemms(cublasHandle_t handle, cublasOperation_t op_a,
                     cublasOperation_t op_b, int m, int n, int k,
                     const T* alpha, const T* a, int lda, long long stride_a,
                     const T* b, int ldb, long long stride_b, const T* beta,
                     T* c, int ldc, long long stride_c, int count) {
  Require(stride_c >= 1LL * ldc * n, "results that don't overlap");
  for (int i = 0; i < count; ++i) {
    Multiply<T>(handle, m, n, k, alpha, {a + i * stride_a, op_a, m, k, lda},
                {b + i * stride_b, op_b, k, n, ldb}, beta,
                {c + i * stride_c, CUBLAS_OP_N, m, n, ldc},
                [](int, int) { return true; });
  }
  return CUBLAS_STATUS_SUCCESS;
}

// Unlike gemm's, these m and n are the shape before op.
template <typename T>
cublasStatus_t Gemv(cublasHandle_t handle, cublasOperation_t op, int m, int n,
                    const T* alpha, const T* a, int lda, const T* x, int incx,
                    const T* beta, T* y, int incy) {
  if (op) std::swap(m, n);
  return Multiply<T>(
      handle, m, 1, n, alpha, {a, op, m, n, lda}, {x, CUBLAS_OP_T, n, 1, incx},
      beta, {y, CUBLAS_OP_T, m, 1, incy}, [](int, int) { return true; });
}

}  // namespace standin

constexpr auto cublasSgemv = standin::Gemv<float>;
constexpr auto cublasDgemv = standin::Gemv<double>;
constexpr auto cublasSgemmStridedBatched = standin::Gemms<float>;
constexpr auto cublasDgemmStridedBatched = standin::Gemms<double>;

// C = alpha op(A) op(A)' + beta C, where op(A) is n x k.
inline cublasStatus_t cublasDsyrk(cublasHandle_t handle, cublasFillMode_t fill,
                                  cublasOperation_t op, int n, int k,
                                  const double* alpha, const double* a, int lda,
                                  const double* beta, double* c, int ldc) {
  return standin::Multiply<double>(
      handle, n, n, k, alpha, {a, op, n, k, lda},
      {a, op ? CUBLAS_OP_N : CUBLAS_OP_T, k, n, lda}, beta,
      {c, CUBLAS_OP_N, n, n, ldc},
      [&](int i, int j) { return fill ? i <= j : i >= j; });
}

// Overwrites the m x n matrix B with X, where op(A) X = alpha B.
inline cublasStatus_t cublasDtrsm(cublasHandle_t handle, cublasSideMode_t,
                                  cublasFillMode_t fill, cublasOperation_t op,
                                  cublasDiagType_t, int m, int n,
                                  const double* alpha, const double* a, int lda,
                                  double* b, int ldb) {
  const standin::View<const double> triangle(a, op, m, m, lda);
  const standin::View<double> x(b, CUBLAS_OP_N, m, n, ldb);
  const bool upper = (fill == CUBLAS_FILL_MODE_UPPER) == (op == CUBLAS_OP_N);
  const auto row = [&](int step) { return upper ? m - 1 - step : step; };
  const double scale = *alpha;
  standin::OnDevice(handle->stream, [&] {
    for (int j = 0; j < n; ++j) {
      for (int step = 0; step < m; ++step) {
        const int i = row(step);
        double sum = scale * x(i, j);
        for (int k = 0; k < step; ++k)
          sum -= triangle(i, row(k)) * x(row(k), j);
        x(i, j) = sum / triangle(i, i);
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasDtrsv(cublasHandle_t handle, cublasFillMode_t fill,
                                  cublasOperation_t op,
                                  cublasDiagType_t diagonal, int n,
                                  const double* a, int lda, double* x,
                                  int incx) {
  standin::Require(incx == 1, "a contiguous vector");
  const double one = 1;
  return cublasDtrsm(handle, CUBLAS_SIDE_LEFT, fill, op, diagonal, n, 1, &one,
                     a, lda, x, n);
}

#endif  // DENSEGCRF_STANDIN_CUBLAS_V2_H_
