#include "caffe/layers/factored_gcrf_layer.hpp"

#include <algorithm>
#include <climits>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "caffe/filler.hpp"
#include "caffe/layer_factory.hpp"
#include "caffe/util/plugin_layer.hpp"
#include "densegcrf.pb.h"

namespace caffe {
namespace {

bool IsPointwise(const ConvolutionParameter& options) {
  const auto all = [](const auto& values, unsigned expected) {
    return std::all_of(values.begin(), values.end(),
                       [&](unsigned value) { return value == expected; });
  };
  return all(options.kernel_size(), 1) && all(options.stride(), 1) &&
         all(options.pad(), 0) && options.group() == 1 && options.axis() == 1 &&
         std::max({options.kernel_h(), options.kernel_w(), options.stride_h(),
                   options.stride_w()}) <= 1 &&
         options.pad_h() == 0 && options.pad_w() == 0;
}

}  // namespace

template <typename Dtype>
void FactoredGCRFLayer<Dtype>::LayerSetUp(const vector<Blob<Dtype>*>& bottom,
                                          const vector<Blob<Dtype>*>& top) {
  WithLayerName(this->layer_param_, [&] {
    const auto parsed =
        this->template ReadOptions<densegcrf::DenseGCRFParameter>(bottom, top,
                                                                  "features");
    coupling_ = Coupling(parsed.reference_pixels(), parsed.saturation_pixels());
    if (parsed.solver() == densegcrf::DenseGCRFParameter::CG) {
      throw std::invalid_argument(
          "it has no CG solver. For that, use a Convolution and a DenseGCRF.");
    }
    if (!IsPointwise(this->layer_param_.convolution_param())) {
      throw std::invalid_argument(
          "its convolution must be 1x1, with no stride, padding or groups. For "
          "any other, use a Convolution and a DenseGCRF.");
    }
    if (top[0] == bottom[1]) {
      throw std::invalid_argument(
          "its top can't be its features, which the backward pass needs.");
    }
    const densegcrf::FactoredShape shape = ShapeOf(bottom);
    densegcrf::Validate(shape);
    MakeParameters(shape.channels);
  });
}

template <typename Dtype>
void FactoredGCRFLayer<Dtype>::MakeParameters(int channels) {
  const ConvolutionParameter& options = this->layer_param_.convolution_param();
  const int outputs = options.num_output();
  vector<vector<int>> shapes = {{outputs, channels, 1, 1}};
  if (options.bias_term()) shapes.push_back({outputs});
  auto& blobs = this->blobs_;
  if (blobs.empty()) {
    for (const vector<int>& shape : shapes) {
      const std::unique_ptr<Filler<Dtype>> filler(GetFiller<Dtype>(
          blobs.empty() ? options.weight_filler() : options.bias_filler()));
      blobs.emplace_back(new Blob<Dtype>(shape));
      filler->Fill(blobs.back().get());
    }
  }
  if (!std::equal(shapes.begin(), shapes.end(), blobs.begin(), blobs.end(),
                  [](const auto& shape, const auto& blob) {
                    return blob->shape() == shape;
                  })) {
    throw std::invalid_argument(
        "the blobs that it was given don't fit its convolution_param and its "
        "features.");
  }
  if (this->layer_param_.param_size() > static_cast<int>(blobs.size())) {
    throw std::invalid_argument(
        "give it one param for the weight and, with bias_term, one for the "
        "bias.");
  }
  this->param_propagate_down_.resize(blobs.size(), true);
}

template <typename Dtype>
densegcrf::FactoredShape FactoredGCRFLayer<Dtype>::ShapeOf(
    const Blobs& bottom) const {
  if (!this->Aligned(bottom)) {
    throw std::invalid_argument(
        "the bottoms must be unary (n x L x H x W), then features (n x C x H x "
        "W), but they are " +
        this->Describe(bottom) + ". Give both streams the same stride.");
  }
  const Blob<Dtype>& unary = *bottom[0];
  const int labels = unary.channels(), channels = bottom[1]->channels();
  const unsigned outputs = this->layer_param_.convolution_param().num_output();
  if (labels == 0 || outputs == 0 || outputs > INT_MAX ||
      outputs % labels != 0) {
    throw std::invalid_argument(
        "convolution_param's num_output must be D*L, a multiple of the " +
        std::to_string(labels) + " labels, but is " + std::to_string(outputs) +
        ".");
  }
  if (Parameter(0) &&
      Parameter(0)->count() != densegcrf::Index{outputs} * channels) {
    throw std::invalid_argument(
        "its weight, which is " + this->Describe(*Parameter(0)) +
        ", doesn't fit features of " + std::to_string(channels) + " channels.");
  }
  return {unary.num(), channels, static_cast<int>(outputs / labels), labels,
          unary.count(2)};
}

template <typename Dtype>
void FactoredGCRFLayer<Dtype>::Reshape(const vector<Blob<Dtype>*>& bottom,
                                       const vector<Blob<Dtype>*>& top) {
  WithLayerName(this->layer_param_,
                [&] { densegcrf::Validate(ShapeOf(bottom)); });
  this->options_.coupling = coupling_.For(bottom[0]->count(2));
  top[0]->ReshapeLike(*bottom[0]);
}

template <typename Dtype>
void FactoredGCRFLayer<Dtype>::Forward_cpu(const vector<Blob<Dtype>*>& bottom,
                                           const vector<Blob<Dtype>*>& top) {
  densegcrf::CpuFactoredBackend<Dtype> backend;
  Solve(cpu_solver_, backend, bottom, top);
}

template <typename Dtype>
void FactoredGCRFLayer<Dtype>::Backward_cpu(
    const vector<Blob<Dtype>*>& top, const vector<bool>& propagate_down,
    const vector<Blob<Dtype>*>& bottom) {
  densegcrf::CpuFactoredBackend<Dtype> backend;
  Differentiate(cpu_solver_, backend, top, propagate_down, bottom);
}

INSTANTIATE_CLASS(FactoredGCRFLayer);
REGISTER_LAYER_CLASS(FactoredGCRF);

}  // namespace caffe
