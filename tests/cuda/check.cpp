// Compares the CUDA library with a reference in extended precision.
// `make gpu-check` runs this on a GPU, and `make test` on the host stand-in.
// With --quick it leaves out the paper's size, and most of the sparse cases.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

#include "harness.hpp"
#include "sparse_checks.hpp"

namespace {

enum { kDirect = 1, kCg = 2 };

// Appends one image's x, dB and dA, by Gauss-Jordan on [AA' + lambda I | AB A
// dx].
template <typename T>
void AppendReference(int d, int n, const T* a, const T* b, const T* g, Wide* x,
                     Wide* db, Wide* da) {
  std::vector<Wide> m(d, Wide(d + 2));
  for (int i = 0; i < d; ++i) {
    for (int k = 0; k < d + 2; ++k) {
      const T* other = k < d ? a + k * n : k == d ? b : g;
      long double sum = i == k ? kLambda : 0;
      for (int j = 0; j < n; ++j) sum += 1.0L * a[i * n + j] * other[j];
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

template <typename T>
struct Case : Trial<T> {
  // Rows fall off over three decades, and each is mixed with the one before.
  Case(int method, int batch, int d, int n, double stiffness)
      : Trial<T>(batch, n, 1L * d * n, d) {
    this->problem.method = method;
    this->problem.dimension = d;
    this->problem.size = n;
    Array<T>& a = this->a;
    for (std::size_t i = 0; i < a.host.size(); ++i) {
      const int row = static_cast<int>(i / n % d);
      const double scale =
          std::sqrt(stiffness * kLambda / n) * std::pow(1e-3, 1.0 * row / d);
      a.host[i] = static_cast<T>(scale * this->normal(this->random) / 4 +
                                 (row ? 0.9 * a.host[i - n] : 0));
    }
  }
};

template <typename T>
void Compare(int method, int batch, int d, int n, double stiffness) {
  Case<T> test(method, batch, d, n, stiffness);
  if (test.Forward() || test.Backward())
    return Report(false, densegcrf_last_error());
  Wide x, db, da;
  for (int image = 0; image < batch; ++image) {
    AppendReference(d, n, &test.a.host[1L * image * d * n],
                    &test.b.host[image * n], &test.g.host[image * n], &x, &db,
                    &da);
  }
  const double errors[] = {test.x.ErrorFrom(x), test.db.ErrorFrom(db),
                           test.da.ErrorFrom(da)};
  const double bound = sizeof(T) == 4 ? 1e-5 : 1e-9;
  // Refinement would mend a slightly wrong factor, but only with more steps.
  std::vector<double> report(2 * batch);
  densegcrf_report(test.solution, report.data());
  const bool precise = sizeof(T) == 8 || stiffness >= 1e8;
  const bool quick = method == kCg || report[0] <= (precise ? 1 : 4);
  char line[200];
  std::snprintf(line, sizeof line,
                "%s float%zu n=%d D=%d N=%d stiffness~%.0e: %.0f steps, x "
                "%.1e, dB %.1e, dA %.1e",
                method == kCg ? "CG" : "direct", 8 * sizeof(T), batch, d, n,
                stiffness, report[0], errors[0], errors[1], errors[2]);
  Report(quick && errors[0] <= bound && errors[1] <= bound &&
             errors[2] <= 10 * bound,
         line);
}

void CheckErrors(int method) {
  Case<float> test(method, 2, 5, 300, 100);
  CheckBadInputs(test, "embeddings");
  Case<float> hard(method, 1, 40, 9, 1e18);
  hard.problem.max_steps = 3;
  ExpectError(hard.Forward(),
              method == kCg ? "did not converge" : "ill-conditioned");
}

}  // namespace

int main(int count, char** arguments) try {
  Check(cudaStreamCreate(&stream));
  for (const int method : {kDirect, kCg}) {
    Compare<float>(method, 1, 1, 1, 10);
    Compare<float>(method, 3, 7, 105, 1e2);
    Compare<float>(method, 2, 70, 18, 1e3);
    Compare<float>(method, 1, 37, 5003, 1e4);
    Compare<double>(method, 2, 33, 779, 1e2);
    CheckErrors(method);
  }
  Compare<float>(kDirect, 1, 260, 700, 1e4);
  Compare<float>(kDirect, 2, 65, 1031, 1e8);
  Compare<float>(kDirect, 1, 9, 250007, 1e8);  // Several panels in double.
  const bool full = count < 2 || std::strcmp(arguments[1], "--quick") != 0;
  CheckSparse(full);
  if (full) {
    Compare<float>(kCg, 1, 128, 21 * 41 * 41, 1e4);
    for (const double stiffness : {1e2, 1e4, 1e6, 1e8}) {
      Compare<float>(kDirect, 1, 128, 21 * 41 * 41, stiffness);
    }
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
