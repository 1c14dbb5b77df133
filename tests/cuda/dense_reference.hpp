// The dense G-CRF's answers, in extended precision.
#ifndef DENSEGCRF_TESTS_DENSE_REFERENCE_HPP_
#define DENSEGCRF_TESTS_DENSE_REFERENCE_HPP_

#include <vector>

#include "harness.hpp"

namespace {

// Appends one image's x, dB and dA, by Gauss-Jordan on [AA' + lambda I | AB A
// dx].
template <typename U, typename T>
void AppendReference(int d, int n, const U* a, const T* b, const T* g, Wide* x,
                     Wide* db, Wide* da) {
  std::vector<Wide> m(d, Wide(d + 2));
  for (int i = 0; i < d; ++i) {
    for (int k = 0; k < d + 2; ++k) {
      long double sum = i == k ? kLambda : 0;
      for (int j = 0; j < n; ++j) {
        sum += 1.0L * a[i * n + j] *
               (k < d    ? a[k * n + j]
                : k == d ? b[j]
                         : g[j]);
      }
      m[i][k] = sum;
    }
  }
  for (int k = 0; k < d; ++k) {
    const long double pivot = m[k][k];
    for (long double& entry : m[k]) entry /= pivot;
    for (int i = 0; i < d; ++i) {
      const long double factor = i == k ? 0 : m[i][k];
      for (int j = 0; j < d + 2; ++j) m[i][j] -= factor * m[k][j];
    }
  }
  const std::size_t start = x->size();
  for (int j = 0; j < n; ++j) {
    long double forward = b[j], backward = g[j];
    for (int i = 0; i < d; ++i) {
      forward -= a[i * n + j] * m[i][d];
      backward -= a[i * n + j] * m[i][d + 1];
    }
    x->push_back(forward / kLambda);
    db->push_back(backward / kLambda);
  }
  for (int i = 0; i < d; ++i) {
    for (int j = 0; j < n; ++j) {
      da->push_back(-m[i][d + 1] * (*x)[start + j] -
                    m[i][d] * (*db)[start + j]);
    }
  }
}

}  // namespace

#endif  // DENSEGCRF_TESTS_DENSE_REFERENCE_HPP_
