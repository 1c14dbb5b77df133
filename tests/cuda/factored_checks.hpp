// The factored solver, against a convolution and a dense solve.
#ifndef DENSEGCRF_TESTS_FACTORED_CHECKS_HPP_
#define DENSEGCRF_TESTS_FACTORED_CHECKS_HPP_

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "dense_reference.hpp"
#include "harness.hpp"

namespace {

using densegcrf::FactoredShape;

// The features' channels come in equal pairs, whose weights are `cancel` times
// as large as their sum.
template <typename T>
struct FactoredCase : Trial<T> {
  FactoredCase(const FactoredShape& shape, double stiffness, double cancel,
               bool has_bias)
      : Trial<T>(shape.batch, shape.size(), shape.channels * shape.pixels,
                 shape.channels),
        weight(shape.dimension * shape.labels * shape.channels),
        grad_weight(weight.host.size()),
        bias(shape.dimension * shape.labels),
        grad_bias(bias.host.size()) {
    densegcrf_problem& problem = this->problem;
    problem.model = DENSEGCRF_FACTORED;
    problem.channels = shape.channels;
    problem.dimension = shape.dimension;
    problem.labels = shape.labels;
    problem.width = shape.pixels;
    const auto draw = [&] { return this->normal(this->random); };
    const double scale =
        std::sqrt(stiffness * kLambda / shape.size() / shape.channels);
    std::vector<T>& f = this->a.host;
    for (std::size_t i = 0; i < f.size(); ++i) {
      const bool second = i / shape.pixels % shape.channels % 2;
      f[i] = second ? f[i - shape.pixels] : static_cast<T>(draw());
    }
    for (std::size_t i = 0; i < weight.host.size(); ++i) {
      weight.host[i] = static_cast<T>(scale * draw());
      if (i % shape.channels % 2 == 0) continue;
      const T hidden = static_cast<T>(cancel * scale * draw());
      weight.host[i] += hidden;
      weight.host[i - 1] -= hidden;
    }
    for (T& value : bias.host)
      value = static_cast<T>(has_bias * scale * draw());
    this->inputs[1] = weight.Upload();
    this->inputs[2] = has_bias ? bias.Upload() : nullptr;
    this->gradients[1] = grad_weight.device.data();
    this->gradients[2] = has_bias ? grad_bias.device.data() : nullptr;
  }
  Array<T> weight, grad_weight, bias, grad_bias;
};

template <typename T>
void CompareFactored(const FactoredShape& shape, double stiffness,
                     double cancel = 0, bool has_bias = true) {
  FactoredCase<T> test(shape, stiffness, cancel, has_bias);
  if (test.Forward() || test.Backward())
    return Report(false, densegcrf_last_error());
  const long rows = shape.dimension * shape.labels, pixels = shape.pixels;
  const long channels = shape.channels, size = shape.size();
  Wide x, db, df(test.a.host.size()), dw(rows * channels), dbias(rows);
  for (int image = 0; image < shape.batch; ++image) {
    const auto for_each_term = [&](const auto& visit) {
      for (long w = 0; w < rows * channels; ++w) {
        const long f = (image * channels + w % channels) * pixels,
                   a = w / channels * pixels;
        for (long p = 0; p < pixels; ++p) visit(a + p, w, f + p);
      }
    };
    Wide a(rows * pixels), da;
    for (long i = 0; i < rows * pixels; ++i) a[i] = test.bias.host[i / pixels];
    for_each_term([&](long i, long w, long f) {
      a[i] += 1.0L * test.weight.host[w] * test.a.host[f];
    });
    AppendReference(shape.dimension, size, a.data(), &test.b.host[image * size],
                    &test.g.host[image * size], &x, &db, &da);
    for_each_term([&](long i, long w, long f) {
      df[f] += da[i] * test.weight.host[w];
      dw[w] += da[i] * test.a.host[f];
    });
    for (long i = 0; i < rows * pixels; ++i) dbias[i / pixels] += da[i];
  }
  const double x_error = test.x.ErrorFrom(x);
  const double errors[] = {test.db.ErrorFrom(db), test.da.ErrorFrom(df),
                           test.grad_weight.ErrorFrom(dw),
                           has_bias ? test.grad_bias.ErrorFrom(dbias) : 0};
  // Refinement would mend a slightly wrong factor, but only with more steps.
  std::vector<double> report(2 * shape.batch);
  densegcrf_report(test.solution, report.data());
  char line[200];
  std::snprintf(line, sizeof line,
                "factored float%zu n=%d C=%ld D=%d L=%d HW=%ld stiffness~%.0e: "
                "%.0f steps, x %.1e, "
                "dB %.1e, dF %.1e, dW %.1e, dbias %.1e",
                8 * sizeof(T), shape.batch, channels, shape.dimension,
                shape.labels, pixels, stiffness, report[0], x_error, errors[0],
                errors[1], errors[2], errors[3]);
  const double bound = sizeof(T) == 4 ? 1e-5 : 1e-9;
  Report(report[0] <= 3 && x_error <= bound &&
             std::all_of(errors, errors + 4,
                         [&](double error) { return error <= 10 * bound; }),
         line);
}

void CheckFactored(bool full) {
  CompareFactored<float>({2, 5, 9, 3, 77}, 1e2);  // From FF'.
  CompareFactored<float>({2, 19, 3, 2, 11}, 1e2, 0,
                         false);                       // From blocks of A.
  CompareFactored<float>({1, 6, 9, 3, 77}, 1e8, 1e5);  // Every effort in turn.
  CompareFactored<double>({1, 5, 9, 3, 77}, 1e2);
  FactoredCase<float> test({2, 2, 2, 2, 9}, 10, 0, true);
  CheckBadInputs(test, "features");
  if (!full) return;
  CompareFactored<float>({1, 3, 20, 2, 140001}, 1e3);  // Several panels.
  CompareFactored<float>({1, 3, 1, 2, 140001}, 1e3);
  for (const double stiffness : {1e2, 1e8}) {
    CompareFactored<float>({1, 256, 32, 7, 41 * 41}, stiffness);
  }
}

}  // namespace

#endif  // DENSEGCRF_TESTS_FACTORED_CHECKS_HPP_
