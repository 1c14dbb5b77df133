// Lets the tests reach what pycaffe can't: the layers in double, and their use
// of the heap.
//
//     layer_probe PLUGIN TYPE OPTIONS n L C H W  < unary, pairwise, grad_x
//                                                > x, dB, dA, allocations
//
// C is the number of pairwise channels. The streams hold doubles, and may hold
// any number of problems. The last value counts the calls to operator new in a
// repeat of both passes.
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "caffe/layer.hpp"
#include "caffe/layer_factory.hpp"

namespace {

std::atomic<long> allocations{0};

bool Read(double* values, std::size_t count) {
  return std::fread(values, sizeof(double), count, stdin) == count;
}

void Write(const double* values, std::size_t count) {
  std::fwrite(values, sizeof(double), count, stdout);
}

}  // namespace

void* operator new(std::size_t size) {
  ++allocations;
  return std::malloc(size);
}

int main(int count, char** arguments) {
  if (count != 9 || !dlopen(arguments[1], RTLD_NOW)) return 2;
  const auto size = [&](int axis) { return std::atoi(arguments[4 + axis]); };
  caffe::LayerParameter parameters;
  parameters.set_type(arguments[2]);
  parameters.mutable_python_param()->set_param_str(arguments[3]);
  const auto layer = caffe::LayerRegistry<double>::CreateLayer(parameters);
  caffe::Blob<double> b(size(0), size(1), size(3), size(4)), x;
  caffe::Blob<double> a(size(0), size(2), size(3), size(4));
  const std::vector<caffe::Blob<double>*> bottom{&b, &a}, top{&x};
  const std::vector<bool> both{true, true};
  layer->SetUp(bottom, top);
  while (Read(b.mutable_cpu_data(), b.count()) &&
         Read(a.mutable_cpu_data(), a.count()) &&
         Read(x.mutable_cpu_diff(), x.count())) {
    for (int repeat = 0; repeat < 2; ++repeat) {
      allocations = 0;
      layer->Forward(bottom, top);
      layer->Backward(top, both, bottom);
    }
    const double allocated = allocations;
    Write(x.cpu_data(), x.count());
    Write(b.cpu_diff(), b.count());
    Write(a.cpu_diff(), a.count());
    Write(&allocated, 1);
  }
}
