#include "caffe/layers/held_weights_layer.hpp"

#include <stdexcept>
#include <string>

#include "caffe/layer_factory.hpp"
#include "caffe/util/plugin_layer.hpp"
#include "fast_stream.pb.h"

namespace caffe {

void HeldWeightsLayer::LayerSetUp(const Blobs& bottom, const Blobs& top) {
  WithLayerName(layer_param_, [&] {
    densegcrf::HeldWeightsParameter options;
    ParseLayerOptions(layer_param_, &options);
    const std::string& type = options.type();
    if (type != "Convolution" && type != "BatchNorm" && type != "Scale") {
      throw std::invalid_argument(
          "its type must be Convolution, BatchNorm or Scale.");
    }
    const int channels = bottom.size() == 1 && bottom[0]->num_axes() == 4
                             ? bottom[0]->shape(1)
                             : options.channels();
    if (channels < 1) {
      throw std::invalid_argument(
          "give it channels, or one bottom with four axes.");
    }

    // The real layer makes and fills the parameters, on the least input that
    // its kernel fits.
    LayerParameter plain(layer_param_);
    plain.set_type(type);
    const ConvolutionParameter& window = plain.convolution_param();
    const int kernel = window.kernel_size_size() ? window.kernel_size(0) : 1;
    const int side =
        (kernel - 1) * (window.dilation_size() ? window.dilation(0) : 1) + 1;
    Blob<float> input(1, channels, side, side), output;
    const auto layer = LayerRegistry<float>::CreateLayer(plain);
    layer->SetUp({&input}, {&output});
    blobs_ = layer->blobs();
    if (top.size() != blobs_.size()) {
      throw std::invalid_argument("give it a top for each of its " +
                                  std::to_string(blobs_.size()) +
                                  " parameters.");
    }
  });
}

// Caffe shares parameters after set-up, and calls this before every pass.
void HeldWeightsLayer::Reshape(const Blobs&, const Blobs& top) {
  for (size_t i = 0; i < top.size(); ++i) {
    top[i]->ReshapeLike(*blobs_[i]);
    top[i]->ShareData(*blobs_[i]);
    top[i]->ShareDiff(*blobs_[i]);
  }
}

static LayerRegisterer<float> held_weights("HeldWeights",
                                           [](const LayerParameter& param) {
                                             return shared_ptr<Layer<float>>(
                                                 new HeldWeightsLayer(param));
                                           });

}  // namespace caffe
