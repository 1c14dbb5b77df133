// Runs streams of random shapes forward and backward, each array in an
// allocation of its exact size. Prints the instruction set, and then the norm
// of each output and gradient.
#include <cmath>
#include <cstdio>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "densegcrf/cpu/backend.hpp"
#include "densegcrf/cpu/stream.hpp"

namespace {

using densegcrf::Step;
using densegcrf::Stream;
using densegcrf::Window;
using Arrays = std::vector<std::vector<float>>;

std::mt19937 random_bits;

int Between(int least, int most) {
  return least + random_bits() % (most - least + 1);
}

// Positive values suit BatchNorm's variances, and let no sum cancel.
Arrays Filled(const Stream::Shapes& shapes) {
  Arrays arrays;
  for (const std::vector<int>& shape : shapes) {
    arrays.emplace_back(
        std::accumulate(shape.begin(), shape.end(), 1, std::multiplies<>()));
    for (float& value : arrays.back()) value = Between(1, 1000) / 1000.f;
  }
  return arrays;
}

template <typename T>
std::vector<T*> Pointers(Arrays& arrays) {
  std::vector<T*> pointers;
  for (std::vector<float>& array : arrays) pointers.push_back(array.data());
  return pointers;
}

void PrintNorms(const Arrays& arrays) {
  for (const std::vector<float>& array : arrays) {
    const double sum = std::accumulate(
        array.begin(), array.end(), 0.0,
        [](double total, double value) { return total + value * value; });
    std::printf("%.9g\n", std::sqrt(sum));
  }
}

// input -> convolution -> convolution that adds the first -> sum -> pooling.
void Run(Window window, int inputs, int width, int largest_side) {
  std::vector<Step> steps(5);
  steps[0].array = 0;
  steps[1] = {Step::kConvolution, {0}, window, Between(0, 1) == 1, 1, 2};
  const int kernel = Between(0, 1) ? 3 : 1, dilation = Between(1, 4);
  const Window same{kernel, 1, kernel / 2 * dilation, dilation};
  steps[2] = {Step::kConvolution, {1, 1}, same, true, 3, densegcrf::kNone};
  steps[2].statistics = 4;
  steps[2].scale = 7;
  steps[2].shift = 8;
  steps[3] = {Step::kSum, {1, 2}, {}, Between(0, 1) == 1};
  steps[4] = {Step::kMaxPooling, {3}, {3, Between(1, 2), 1, 1}};
  Stream stream(steps, {2, 4});
  const int least =
      std::max(1, window.dilation * (window.kernel - 1) + 1 - 2 * window.pad);
  for (int reshape = 0; reshape < 2; ++reshape) {
    const auto side = [&] { return least + Between(0, largest_side); };
    const Stream::Shapes shapes = {
        {Between(1, 2), inputs, side(), side()},
        {width, inputs, window.kernel, window.kernel},
        {width},
        {width, width, kernel, kernel},
        {width},
        {width},
        {1},
        {width},
        {width}};
    const Stream::Shapes output_shapes = stream.Reshape(shapes);
    Arrays arrays = Filled(shapes), outputs = Filled(output_shapes);
    Arrays output_gradients = Filled(output_shapes);
    Arrays gradients = Filled({shapes.begin(), shapes.begin() + 4});
    std::vector<float*> wanted = Pointers<float>(gradients);
    wanted.resize(shapes.size());
    stream.Forward(Pointers<const float>(arrays), Pointers<float>(outputs));
    stream.Backward(Pointers<const float>(arrays),
                    Pointers<const float>(output_gradients), wanted);
    PrintNorms(outputs);
    PrintNorms(gradients);
  }
}

}  // namespace

int main() {
  std::puts(densegcrf::InstructionSet());
  for (int trial = 0; trial < 40; ++trial) {
    // Half are 3 x 3 at stride 1, which has kernels of its own.
    const int dilation = Between(1, 3);
    const Window window =
        trial % 2 ? Window{3, 1, dilation, dilation}
                  : Window{Between(1, 7), Between(1, 3), Between(0, 3), 1};
    const bool wide = trial % 10 < 2;
    Run(window, wide ? Between(130, 160) : Between(1, 35),
        Between(1, wide ? 150 : 35), wide ? 6 : 20);
  }
}
