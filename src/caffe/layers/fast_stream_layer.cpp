#include "caffe/layers/fast_stream_layer.hpp"

#include <algorithm>
#include <stdexcept>

#include "caffe/layer_factory.hpp"
#include "caffe/util/plugin_layer.hpp"
#include "fast_stream.pb.h"

namespace caffe {
namespace {

densegcrf::Step ReadStep(const densegcrf::FastStreamParameter::Step& step) {
  return {static_cast<densegcrf::Step::Kind>(step.kind()),
          {step.sources().begin(), step.sources().end()},
          {step.kernel(), step.stride(), step.pad(), step.dilation()},
          step.relu(),
          step.array(),
          step.bias(),
          step.statistics(),
          step.epsilon(),
          step.scale(),
          step.shift()};
}

template <typename Get>
auto Each(const FastStreamLayer::Blobs& blobs, Get get) {
  vector<decltype((blobs[0]->*get)())> arrays;
  for (Blob<float>* blob : blobs) arrays.push_back((blob->*get)());
  return arrays;
}

}  // namespace

void FastStreamLayer::LayerSetUp(const Blobs& bottom, const Blobs& top) {
  WithLayerName(layer_param_, [&] {
    densegcrf::FastStreamParameter options;
    ParseLayerOptions(layer_param_, &options);
    if (options.outputs_size() != static_cast<int>(top.size())) {
      throw std::invalid_argument("give it one top for each of its outputs.");
    }
    vector<densegcrf::Step> steps;
    for (const auto& step : options.step()) steps.push_back(ReadStep(step));
    stream_ = std::make_unique<densegcrf::Stream>(
        steps, vector<int>(options.outputs().begin(), options.outputs().end()));
    for (size_t i = 0; i < bottom.size(); ++i) {
      fixed_.push_back(
          std::count(options.fixed().begin(), options.fixed().end(), i));
    }
  });
}

void FastStreamLayer::Reshape(const Blobs& bottom, const Blobs& top) {
  WithLayerName(layer_param_, [&] {
    densegcrf::Stream::Shapes shapes;
    for (const Blob<float>* blob : bottom) shapes.push_back(blob->shape());
    shapes = stream_->Reshape(shapes);
    for (size_t i = 0; i < top.size(); ++i) top[i]->Reshape(shapes[i]);
  });
}

void FastStreamLayer::Forward_cpu(const Blobs& bottom, const Blobs& top) {
  stream_->Forward(Each(bottom, &Blob<float>::cpu_data),
                   Each(top, &Blob<float>::mutable_cpu_data));
}

void FastStreamLayer::Backward_cpu(const Blobs& top,
                                   const vector<bool>& propagate_down,
                                   const Blobs& bottom) {
  Reshape(bottom,
          top);  // In case a bottom was reshaped since the forward pass.
  vector<float*> gradients(bottom.size());
  for (size_t i = 0; i < bottom.size(); ++i) {
    if (propagate_down[i] && !fixed_[i]) {
      gradients[i] = bottom[i]->mutable_cpu_diff();
    }
  }
  stream_->Backward(Each(bottom, &Blob<float>::cpu_data),
                    Each(top, &Blob<float>::cpu_diff), gradients);
}

static LayerRegisterer<float> fast_stream("FastStream",
                                          [](const LayerParameter& param) {
                                            return shared_ptr<Layer<float>>(
                                                new FastStreamLayer(param));
                                          });

}  // namespace caffe
