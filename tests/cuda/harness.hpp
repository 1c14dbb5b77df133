// What the parts of check.cpp share.
#ifndef DENSEGCRF_TESTS_HARNESS_HPP_
#define DENSEGCRF_TESTS_HARNESS_HPP_

#include <cuda_runtime.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "densegcrf/c_api.h"
#include "densegcrf/cuda/support.cuh"

namespace {

using densegcrf::Check;
using Wide = std::vector<long double>;

cudaStream_t stream;
cublasHandle_t handle;
int passed = 0, failed = 0;

void Report(bool good, const std::string& what) {
  ++(good ? passed : failed);
  std::printf("%s %s\n", good ? "ok    " : "FAILED", what.c_str());
}

// An array on the host, with a twin on the device.
template <typename T>
struct Array {
  explicit Array(std::size_t size) : host(size) { device.Reserve(size); }
  T* Upload() {
    Check(cudaMemcpyAsync(device.data(), host.data(), host.size() * sizeof(T),
                          cudaMemcpyHostToDevice, stream));
    return device.data();
  }
  double ErrorFrom(const Wide& expected) {
    Check(cudaMemcpyAsync(host.data(), device.data(), host.size() * sizeof(T),
                          cudaMemcpyDeviceToHost, stream));
    Check(cudaStreamSynchronize(stream));
    long double gap = 0, norm = 0;
    for (std::size_t i = 0; i < host.size(); ++i) {
      gap += (host[i] - expected[i]) * (host[i] - expected[i]);
      norm += expected[i] * expected[i];
    }
    return gap == 0 ? 0 : static_cast<double>(std::sqrt(gap / norm));
  }
  std::vector<T> host;
  densegcrf::DeviceBuffer<T> device;
};

constexpr double kLambda = 0.5;

void ExpectError(int code, const std::string& words) {
  Report(code != DENSEGCRF_OK &&
             std::strstr(densegcrf_last_error(), words.c_str()),
         "refuses with: " + words);
}

// A problem with random b and g. The caller fills in the pairwise array a.
template <typename T>
struct Trial {
  Trial(int batch, std::size_t scores, std::size_t pairwise, int seed)
      : a(batch * pairwise),
        da(a.host.size()),
        b(batch * scores),
        g(b.host.size()),
        x(b.host.size()),
        db(b.host.size()),
        random(seed) {
    problem.is_double = sizeof(T) == 8;
    problem.batch = batch;
    problem.max_steps = 10000;
    problem.lambda = kLambda;
    problem.coupling = 1;
    problem.labels = problem.height = 1;
    for (T& value : b.host) value = static_cast<T>(normal(random));
    for (T& value : g.host) value = static_cast<T>(normal(random));
  }
  ~Trial() { densegcrf_free(solution); }
  int Forward() {
    inputs[0] = a.Upload();
    return densegcrf_solve(&problem, b.Upload(), inputs, x.device.data(),
                           &solution);
  }
  int Backward() {
    inputs[0] = a.Upload();
    gradients[0] = da.device.data();
    return densegcrf_backward(solution, inputs, g.Upload(), db.device.data(),
                              gradients);
  }
  Array<T> a, da, b, g, x, db;
  const void* inputs[3] = {};
  void* gradients[3] = {};
  std::mt19937 random;
  std::normal_distribution<double> normal;
  densegcrf_problem problem{};
  densegcrf_solution* solution = nullptr;
};

// Spoils a batch of two in each way. `name` is the pairwise array's.
void CheckBadInputs(Trial<float>& test, const std::string& name) {
  Report(test.Forward() == DENSEGCRF_OK, "solves");
  test.a.host.back() += 1e-3f;
  ExpectError(test.Backward(), "of image 1 have changed");
  test.b.host.back() = INFINITY;
  test.a.host.back() = 0;
  ExpectError(test.Forward(), "unary scores of image 1 hold NaN");
  test.a.host.front() = NAN;
  ExpectError(test.Forward(), name + " of image 0 hold NaN");
}

}  // namespace

#endif  // DENSEGCRF_TESTS_HARNESS_HPP_
