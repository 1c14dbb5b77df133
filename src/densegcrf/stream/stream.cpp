#include "densegcrf/cpu/stream.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>
#include <utility>

#include "../cpu/threads.hpp"
#include "buffer_pool.hpp"
#include "densegcrf/cpu/backend.hpp"
#include "kernels.hpp"
#include "shapes.hpp"

namespace densegcrf {
namespace {

using Arrays = std::vector<const float*>;

const StreamKernels& ChooseKernels() {
#ifdef __x86_64__
  const std::string name = InstructionSet();
  if (name == "avx512") return kStreamKernels_avx512;
  if (name == "avx2") return kStreamKernels_avx2;
#endif
  return kStreamKernels_baseline;
}

Index SizeOf(const Tensor& tensor) {
  return tensor.blocks * tensor.pixels * kBlock;
}

// A convolution's bias, BatchNorm and Scale, as one product and one sum.
struct Affine {
  Affine(const Step& step, const Tensor& result, const Arrays& arrays)
      : scale(result.blocks * kBlock), shift(scale) {
    for (int channel = 0; channel < result.channels; ++channel) {
      const auto read = [&](int array, double absent) {
        return array == kNone ? absent : arrays[array][channel];
      };
      double factor = 1, term = read(step.bias, 0);
      if (step.statistics != kNone) {
        const double count = *arrays[step.statistics + 2];
        const double weight = count ? 1 / count : 0;
        factor /=
            std::sqrt(weight * read(step.statistics + 1, 0) + step.epsilon);
        term = (term - weight * read(step.statistics, 0)) * factor;
      }
      scale[channel] = factor * read(step.scale, 1);
      shift[channel] = term * read(step.scale, 1) + read(step.shift, 0);
    }
  }
  std::vector<float> scale, shift;
};

}  // namespace

class Stream::Runner {
 public:
  Runner(std::vector<Step> steps, std::vector<int> outputs)
      : steps_(std::move(steps)),
        outputs_(std::move(outputs)),
        count_(steps_.size()),
        kept_(count_) {
    for (const int output : outputs_) {
      if (output < 0 || output >= count_) {
        throw std::invalid_argument("an output is not one of the steps.");
      }
    }
  }

  Shapes Reshape(const Shapes& arrays) {
    if (values_.empty() || arrays != shapes_) Plan(arrays);
    Shapes outputs;
    for (const int output : outputs_) outputs.push_back(Sizes(values_[output]));
    return outputs;
  }

  // `outputs` may be empty.
  void Forward(const Arrays& arrays, const std::vector<float*>& outputs) {
    has_kept_ = false;
    for (Tensor& value : values_) pool_.Return(value.data);
    for (int i = 0; i < count_; ++i) {
      values_[i].data = pool_.Take(SizeOf(values_[i]));
      RunStep(steps_[i], values_[i], arrays);
      for (std::size_t k = 0; k < outputs.size(); ++k) {
        if (outputs_[k] == i) Run(kernels_.write_plain, values_[i], outputs[k]);
      }
      for (const int done : last_used_by_[i]) {
        if (!kept_[done]) pool_.Return(values_[done].data);
      }
    }
    has_kept_ = true;
  }

  void Backward(const Arrays& arrays, const Arrays& output_gradients,
                const std::vector<float*>& gradients) {
    const std::vector<bool> kept_before = kept_;
    PlanBackward(gradients);
    if (!has_kept_ || kept_ != kept_before) Forward(arrays, {});
    for (Tensor& gradient : gradients_) pool_.Return(gradient.data);
    for (int i = count_ - 1; i >= 0; --i) {
      if (!wanted_[i]) continue;
      const Tensor& gradient = Gradient(i);
      for (std::size_t k = 0; k < outputs_.size(); ++k) {
        if (outputs_[k] == i) {
          Run(kernels_.add_plain, output_gradients[k], gradient);
        }
      }
      RunStepBack(steps_[i], values_[i], gradient, arrays, gradients);
      pool_.Return(gradients_[i].data);
    }
  }

 private:
  // Memory is given up with the old shapes, so it never exceeds one pass's.
  void Plan(const Shapes& arrays) {
    const std::vector<ImageShape> shapes = InferShapes(steps_, arrays);
    shapes_ = arrays;
    has_kept_ = false;
    pool_ = BufferPool();
    values_.clear();
    for (const ImageShape& shape : shapes) {
      values_.push_back({shape, (shape.channels + kBlock - 1) / kBlock,
                         Index{shape.images} * shape.height * shape.width});
    }
    gradients_ = values_;

    std::vector<int> last_user(count_);
    for (int i = 0; i < count_; ++i) {
      const Step& step = steps_[i];
      last_user[i] = i;
      for (const int source : step.sources) last_user[source] = i;
      if (step.kind != Step::kConvolution) continue;
      scratch_size_ =
          std::max(scratch_size_,
                   kernels_.scratch_size(
                       {step.window, values_[step.sources[0]], values_[i]}));
    }
    last_used_by_.assign(count_, {});
    for (int i = 0; i < count_; ++i) last_used_by_[last_user[i]].push_back(i);
  }

  // Finds the results whose gradients are wanted, and those that this takes.
  void PlanBackward(const std::vector<float*>& gradients) {
    const auto learns = [&](int array) {
      return array != kNone && gradients[array];
    };
    wanted_.assign(count_, false);
    kept_.assign(count_, false);
    for (int i = 0; i < count_; ++i) {
      const Step& step = steps_[i];
      wanted_[i] = learns(step.array) || learns(step.bias) ||
                   std::any_of(step.sources.begin(), step.sources.end(),
                               [&](int source) { return wanted_[source]; });
      if (!wanted_[i]) continue;
      const bool pooling = step.kind == Step::kMaxPooling;
      if (step.relu || pooling) kept_[i] = true;
      if (pooling || (step.kind == Step::kConvolution && learns(step.array))) {
        kept_[step.sources[0]] = true;
      }
    }
  }

  template <typename Kernel, typename... Arguments>
  void Run(Kernel kernel, const Arguments&... arguments) {
    const int parts = AvailableThreads();
    scratch_.Reserve(parts * scratch_size_);
    RunParts(parts, [&](int part) {
      kernel(arguments...,
             {part, parts, scratch_.data() + part * scratch_size_});
    });
  }

  void RunStep(const Step& step, const Tensor& result, const Arrays& arrays) {
    const auto source = [&](int i) { return values_[step.sources[i]]; };
    const int sources = step.sources.size();
    switch (step.kind) {
      case Step::kInput:
        std::fill_n(result.data, SizeOf(result), 0.f);
        return Run(kernels_.add_plain, arrays[step.array], result);
      case Step::kConvolution: {
        const Affine affine(step, result, arrays);
        return Run(kernels_.convolve,
                   Convolution{step.window, source(0), result},
                   arrays[step.array],
                   Epilogue{affine.scale.data(), affine.shift.data(),
                            sources > 1 ? source(1).data : nullptr, step.relu});
      }
      case Step::kMaxPooling:
        return Run(kernels_.pool, step.window, source(0), result);
      case Step::kSum:
        for (int i = 0; i < sources; ++i) {
          Run(kernels_.finish, source(i),
              Epilogue{nullptr, nullptr, i ? result.data : nullptr,
                       step.relu && i == sources - 1},
              result.data);
        }
    }
  }

  // Uses up `gradient`.
  void RunStepBack(const Step& step, const Tensor& result,
                   const Tensor& gradient, const Arrays& arrays,
                   const std::vector<float*>& gradients) {
    if (step.kind == Step::kInput) {
      return Run(kernels_.write_plain, gradient, gradients[step.array]);
    }
    const int first = step.sources[0];
    if (step.kind == Step::kMaxPooling) {
      return Run(kernels_.pool_back, step.window, values_[first], result,
                 gradient.data, Gradient(first).data);
    }
    if (step.relu) Run(kernels_.relu_back, result.data, gradient);
    const bool convolution = step.kind == Step::kConvolution;
    for (std::size_t i = convolution; i < step.sources.size(); ++i) {
      if (!wanted_[step.sources[i]]) continue;
      float* sum = Gradient(step.sources[i]).data;
      Run(kernels_.finish, gradient, Epilogue{nullptr, nullptr, sum}, sum);
    }
    if (!convolution) return;

    const Affine affine(step, result, arrays);
    Run(kernels_.finish, gradient, Epilogue{affine.scale.data()},
        gradient.data);
    if (step.bias != kNone && gradients[step.bias]) {
      Run(kernels_.sum_pixels, gradient, gradients[step.bias]);
    }
    if (gradients[step.array]) {
      Run(kernels_.weight_gradient,
          Convolution{step.window, values_[first], gradient},
          gradients[step.array]);
    }
    if (wanted_[first]) {
      Run(kernels_.convolve_back,
          Convolution{step.window, Gradient(first), gradient},
          arrays[step.array]);
    }
  }

  // Starts at zero.
  const Tensor& Gradient(int step) {
    Tensor& gradient = gradients_[step];
    if (!gradient.data) {
      gradient.data = pool_.Take(SizeOf(gradient));
      std::fill_n(gradient.data, SizeOf(gradient), 0.f);
    }
    return gradient;
  }

  const StreamKernels& kernels_ = ChooseKernels();
  const std::vector<Step> steps_;
  const std::vector<int> outputs_;
  const int count_;

  Shapes shapes_;
  std::vector<Tensor> values_, gradients_;  // Without data, unless in use.
  std::vector<std::vector<int>> last_used_by_;
  std::vector<bool> wanted_, kept_;
  bool has_kept_ = false;

  BufferPool pool_;
  HostBuffer<float> scratch_;
  Index scratch_size_ = 0;
};

Stream::Stream(std::vector<Step> steps, std::vector<int> outputs)
    : runner_(new Runner(std::move(steps), std::move(outputs))) {}

Stream::~Stream() = default;

Stream::Shapes Stream::Reshape(const Shapes& arrays) {
  return runner_->Reshape(arrays);
}

void Stream::Forward(const Arrays& arrays, const std::vector<float*>& outputs) {
  runner_->Forward(arrays, outputs);
}

void Stream::Backward(const Arrays& arrays, const Arrays& output_gradients,
                      const std::vector<float*>& gradients) {
  runner_->Backward(arrays, output_gradients, gradients);
}

}  // namespace densegcrf
