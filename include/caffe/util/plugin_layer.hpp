// What the plugin's layers share: typed options, and errors that are
// exceptions. A glog CHECK would kill the Python interpreter; pycaffe turns
// std::invalid_argument into ValueError, and std::runtime_error into
// RuntimeError.
#ifndef CAFFE_UTIL_PLUGIN_LAYER_HPP_
#define CAFFE_UTIL_PLUGIN_LAYER_HPP_

#include <google/protobuf/message.h>

#include <stdexcept>
#include <string>

#include "caffe/proto/caffe.pb.h"

namespace caffe {

// Parses python_param.param_str, or throws std::invalid_argument.
void ParseLayerOptions(const LayerParameter& layer,
                       google::protobuf::Message* options);

// Marks the errors that the caffe binary prints without a stack trace.
struct PluginError {
  virtual ~PluginError() = default;
};

template <typename Base>
struct LayerError : Base, PluginError {
  LayerError(const LayerParameter& layer, const std::string& message)
      : Base(layer.type() + " layer '" + layer.name() + "': " + message) {}
};

// Runs `step`, and puts the layer's name in front of any error from it.
template <typename Step>
void WithLayerName(const LayerParameter& layer, const Step& step) {
  try {
    step();
  } catch (const std::invalid_argument& error) {
    throw LayerError<std::invalid_argument>(layer, error.what());
  } catch (const std::runtime_error& error) {
    throw LayerError<std::runtime_error>(layer, error.what());
  }
}

}  // namespace caffe

#endif  // CAFFE_UTIL_PLUGIN_LAYER_HPP_
