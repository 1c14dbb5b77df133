// The sparse solver's part of check.cpp.
#ifndef DENSEGCRF_TESTS_SPARSE_CHECKS_HPP_
#define DENSEGCRF_TESTS_SPARSE_CHECKS_HPP_

#include <numeric>

#include "harness.hpp"

namespace {

struct Layout {
  int neighbors;
  bool potts;
  int labels, height, width;

  int pixels() const { return height * width; }
  int channels() const { return neighbors / 2 * (potts ? 1 : labels * labels); }
};

// The matrix is lambda I plus the sum of each weight times its derivative. This
// calls visit(weight, row, column, value) on the entries of those derivatives.
template <typename T, typename Visit>
void ForEachEntry(const Layout& layout, const T* weights, const Visit& visit) {
  constexpr int kDown[] = {0, 1, 1, 1, 0, 2}, kAcross[] = {1, 0, 1, -1, 2, 0};
  const int labels = layout.labels, pixels = layout.pixels();
  for (int channel = 0; channel < layout.neighbors / 2 * labels * labels;
       ++channel) {
    const int k = channel / labels / labels;
    const int l = channel / labels % labels, m = channel % labels;
    for (int p = 0; p < pixels; ++p) {
      const int row = p / layout.width + kDown[k];
      const int column = p % layout.width + kAcross[k];
      if (row >= layout.height || column < 0 || column >= layout.width)
        continue;
      const int q = row * layout.width + column;
      const int index = (layout.potts ? k : channel) * pixels + p;
      const int a = l * pixels + p, b = m * pixels + q;
      long double sign = (weights[index] > 0) - (weights[index] < 0);
      if (layout.potts) sign *= (l == m) + (labels - 2.0L) / labels;
      visit(index, a, layout.potts ? m * pixels + p : a, sign);
      visit(index, b, layout.potts ? l * pixels + q : b, sign);
      if (layout.potts && l == m) continue;
      visit(index, a, b, 1);
      visit(index, b, a, 1);
    }
  }
}

// Plain conjugate gradients, in extended precision.
template <typename T>
Wide SolveSparse(const Layout& layout, const T* weights, const T* b) {
  const auto dot = [](const Wide& u, const Wide& v) {
    return std::inner_product(u.begin(), u.end(), v.begin(), 0.0L);
  };
  Wide r(b, b + layout.labels * layout.pixels()), p = r, x(r.size()), hp = x;
  long double squared = dot(r, r);
  for (const long double target = 1e-32L * squared; squared > target;) {
    for (std::size_t i = 0; i < p.size(); ++i) hp[i] = kLambda * p[i];
    ForEachEntry(layout, weights, [&](int w, int i, int j, long double value) {
      hp[i] += weights[w] * value * p[j];
    });
    const long double alpha = squared / dot(p, hp), last = squared;
    for (std::size_t i = 0; i < p.size(); ++i) {
      x[i] += alpha * p[i];
      r[i] -= alpha * hp[i];
    }
    squared = dot(r, r);
    for (std::size_t i = 0; i < p.size(); ++i)
      p[i] = r[i] + squared / last * p[i];
  }
  return x;
}

template <typename T>
struct SparseCase : Trial<T> {
  SparseCase(int batch, const Layout& layout, double scale)
      : Trial<T>(batch, layout.labels * layout.pixels(),
                 layout.channels() * layout.pixels(), layout.neighbors) {
    densegcrf_problem& problem = this->problem;
    problem.model = DENSEGCRF_SPARSE;
    problem.channels = layout.channels();
    problem.labels = layout.labels;
    problem.height = layout.height;
    problem.width = layout.width;
    problem.neighbors = layout.neighbors;
    problem.potts = layout.potts;
    for (T& w : this->a.host)
      w = static_cast<T>(scale * this->normal(this->random));
  }
};

template <typename T>
void CompareSparse(int batch, const Layout& layout, double scale) {
  SparseCase<T> test(batch, layout, scale);
  if (test.Forward() || test.Backward())
    return Report(false, densegcrf_last_error());
  const int size = layout.labels * layout.pixels();
  const int count = layout.channels() * layout.pixels();
  Wide x, db, dw(batch * count);
  for (int image = 0; image < batch; ++image) {
    const T* weights = &test.a.host[image * count];
    const Wide forward =
        SolveSparse(layout, weights, &test.b.host[image * size]);
    const Wide backward =
        SolveSparse(layout, weights, &test.g.host[image * size]);
    x.insert(x.end(), forward.begin(), forward.end());
    db.insert(db.end(), backward.begin(), backward.end());
    ForEachEntry(layout, weights, [&](int w, int i, int j, long double value) {
      dw[image * count + w] -= backward[i] * value * forward[j];
    });
  }
  const double errors[] = {test.x.ErrorFrom(x), test.db.ErrorFrom(db),
                           test.da.ErrorFrom(dw)};
  char line[200];
  std::snprintf(line, sizeof line,
                "%s float%zu neighbors=%d n=%d L=%d %dx%d weights~%.0e: x "
                "%.1e, dB %.1e, dw %.1e",
                layout.potts ? "Potts" : "general", 8 * sizeof(T),
                layout.neighbors, batch, layout.labels, layout.height,
                layout.width, scale, errors[0], errors[1], errors[2]);
  const double bound = sizeof(T) == 4 ? 1e-5 : 1e-9;
  Report(errors[0] <= bound && errors[1] <= bound && errors[2] <= 10 * bound,
         line);
}

// The answers are drawn, and the right-hand sides are made from them.
void CheckConfidence(const Layout& layout, double scale) {
  SparseCase<double> test(2, layout, scale);
  const int pixels = layout.pixels(), size = layout.labels * pixels;
  const int count = layout.channels() * pixels;
  Array<double> c(2 * pixels), by_c(2 * pixels);
  for (double& w : test.a.host) w = std::fabs(w);
  for (double& value : c.host) value = std::exp(test.normal(test.random));
  const Wide x(test.b.host.begin(), test.b.host.end());
  const Wide g(test.g.host.begin(), test.g.host.end());
  Wide db(x.size()), dw(2 * count), dc(2 * pixels);
  for (int first = 0; first < 2 * size; first += pixels) {
    const int image = first / size;
    const double* weights = &test.a.host[image * count];
    Wide pull_x(pixels), pull_g(pixels);
    // The general variant's entries for one label, with the sign that smooths.
    ForEachEntry({layout.neighbors, false, 1, layout.height, layout.width},
                 weights, [&](int w, int i, int j, long double) {
                   const int sign = i == j ? 1 : -1;
                   pull_x[i] += sign * weights[w] * x[first + j];
                   pull_g[i] += sign * weights[w] * g[first + j];
                   dw[image * count + w] -= sign * g[first + i] * x[first + j];
                 });
    for (int p = 0, i = first; p < pixels; ++p, ++i) {
      const double own = c.host[image * pixels + p];
      test.b.host[i] = kLambda * x[i] + pull_x[p] / own;
      test.g.host[i] = kLambda * own * g[i] + pull_g[p];
      db[i] = own * g[i];
      dc[image * pixels + p] += g[i] * (test.b.host[i] - kLambda * x[i]);
    }
  }
  test.inputs[1] = c.Upload();
  test.gradients[1] = by_c.device.data();
  if (test.Forward() || test.Backward())
    return Report(false, densegcrf_last_error());
  Report(test.x.ErrorFrom(x) < 1e-9 && test.db.ErrorFrom(db) < 1e-9 &&
             test.da.ErrorFrom(dw) < 1e-8 && by_c.ErrorFrom(dc) < 1e-8,
         "confidences, neighbors=" + std::to_string(layout.neighbors));
  c.host.back() = 0;
  c.Upload();
  ExpectError(test.Forward(), "confidences of image 1");
}

void CheckSparse(bool full) {
  CheckConfidence({4, true, 2, 2, 3}, 10);
  CheckConfidence({12, true, 3, 3, 4}, 0.01);
  if (full) CheckConfidence({8, true, 21, 41, 41}, 100);
  for (const bool potts : {false, true}) {
    CompareSparse<float>(1, {12, potts, 2, 1, 3}, 1e4);
    CompareSparse<float>(1, {12, potts, 3, 9, 11}, 0.01);  // Several blocks.
    CompareSparse<double>(2, {8, potts, 2, 3, 2}, 0.01);
    SparseCase<float> test(2, {4, potts, 2, 1, 1}, 1);
    CheckBadInputs(test, "weights");
    SparseCase<float> hard(1, {4, potts, 2, 5, 5}, 100);
    hard.problem.max_steps = 3;
    ExpectError(hard.Forward(), "did not converge");
    for (int neighbors = 4; full && neighbors <= 12; neighbors += 4) {
      CompareSparse<float>(1, {neighbors, potts, 2, 1, 1}, 1);
      CompareSparse<float>(1, {neighbors, potts, 3, 5, 1}, 0);
      CompareSparse<float>(2, {neighbors, potts, 3, 11, 17}, 1e3);
      CompareSparse<double>(2, {neighbors, potts, 3, 4, 5}, 1);
      CompareSparse<float>(1, {neighbors, potts, 21, 41, 41}, 0.1);
    }
  }
}

}  // namespace

#endif  // DENSEGCRF_TESTS_SPARSE_CHECKS_HPP_
