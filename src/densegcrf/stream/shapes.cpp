#include "shapes.hpp"

#include <climits>
#include <stdexcept>
#include <string>

#include "densegcrf/problem.hpp"

namespace densegcrf {
namespace {

std::string Describe(const std::vector<int>& sizes) {
  std::string text;
  for (const int size : sizes) {
    text += (text.empty() ? "" : " x ") + std::to_string(size);
  }
  return text.empty() ? "a scalar" : text;
}

void Expect(const std::string& what, const std::vector<int>& actual,
            const std::vector<int>& expected) {
  if (actual == expected) return;
  throw std::invalid_argument(what + " should be " + Describe(expected) +
                              ", not " + Describe(actual) + ".");
}

template <typename T>
const T& At(const std::vector<T>& items, int index) {
  if (index < 0 || index >= static_cast<int>(items.size())) {
    throw std::invalid_argument("a step refers to something that is missing.");
  }
  return items[index];
}

ImageShape AsImages(const std::vector<int>& sizes) {
  if (sizes.size() != 4 || !(sizes[0] && sizes[1] && sizes[2] && sizes[3])) {
    throw std::invalid_argument("expected four axes, none empty, not " +
                                Describe(sizes) + ".");
  }
  return {sizes[0], sizes[1], sizes[2], sizes[3]};
}

// Pooling rounds up, as long as its last window starts inside the image.
int Slide(int size, const Window& window, bool pooling) {
  if (window.kernel < 1 || window.stride < 1 || window.dilation < 1 ||
      window.pad < 0) {
    throw std::invalid_argument("a step's window is out of range.");
  }
  const Index room = size + 2 * Index{window.pad} -
                     Index{window.dilation} * (window.kernel - 1) - 1 +
                     (pooling ? window.stride - 1 : 0);
  if (room < 0 || room >= INT_MAX) {
    throw std::invalid_argument(
        "a side of " + std::to_string(size) + " doesn't fit a kernel of " +
        std::to_string(window.kernel) + ". Use a larger image.");
  }
  const Index last = room / window.stride;
  const bool outside =
      pooling && window.pad && last * window.stride >= size + window.pad;
  return outside ? last : last + 1;
}

int CheckParameters(const Step& step, int inputs,
                    const Stream::Shapes& arrays) {
  const std::vector<int>& weights = At(arrays, step.array);
  const int outputs = AsImages(weights).images, kernel = step.window.kernel;
  Expect("for an input of " + std::to_string(inputs) + " channels, the weights",
         weights, {outputs, inputs, kernel, kernel});
  for (const int array : {step.bias, step.scale, step.shift}) {
    if (array != kNone) Expect("a bias or scale", At(arrays, array), {outputs});
  }
  for (int i = 0; i < 3 && step.statistics != kNone; ++i) {
    Expect("BatchNorm's statistics", At(arrays, step.statistics + i),
           {i < 2 ? outputs : 1});
  }
  return outputs;
}

ImageShape ResultOf(const Step& step, const std::vector<ImageShape>& earlier,
                    const Stream::Shapes& arrays) {
  const std::size_t most = step.kind == Step::kInput         ? 0
                           : step.kind == Step::kConvolution ? 2
                           : step.kind == Step::kMaxPooling  ? 1
                                                             : INT_MAX;
  if (step.sources.size() > most) {
    throw std::invalid_argument("a step has too many sources.");
  }
  if (step.kind == Step::kInput) return AsImages(At(arrays, step.array));
  ImageShape shape = At(earlier, At(step.sources, 0));
  if (step.kind != Step::kSum) {
    const bool pooling = step.kind == Step::kMaxPooling;
    shape.height = Slide(shape.height, step.window, pooling);
    shape.width = Slide(shape.width, step.window, pooling);
    if (!pooling)
      shape.channels = CheckParameters(step, shape.channels, arrays);
  }
  for (std::size_t i = 1; i < step.sources.size(); ++i) {
    Expect("each term of a sum", Sizes(At(earlier, step.sources[i])),
           Sizes(shape));
  }
  return shape;
}

}  // namespace

std::vector<ImageShape> InferShapes(const std::vector<Step>& steps,
                                    const Stream::Shapes& arrays) {
  std::vector<ImageShape> shapes;
  for (const Step& step : steps) {
    shapes.push_back(ResultOf(step, shapes, arrays));
  }
  return shapes;
}

}  // namespace densegcrf
