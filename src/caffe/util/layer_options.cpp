#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <string>

#include "caffe/util/plugin_layer.hpp"

namespace caffe {
namespace {

namespace pb = google::protobuf;

struct FirstError : pb::io::ErrorCollector {
  void AddError(int, int, const std::string& error) override {
    if (message.empty()) message = error;
  }
  std::string message;
};

std::string ListOptions(const pb::Descriptor& options) {
  std::string list;
  for (int i = 0; i < options.field_count(); ++i) {
    list += (i ? ", " : "") + options.field(i)->name();
    if (const pb::EnumDescriptor* choices = options.field(i)->enum_type()) {
      for (int k = 0; k < choices->value_count(); ++k) {
        list += (k ? " | " : " (") + choices->value(k)->name();
      }
      list += ")";
    }
  }
  return list;
}

}  // namespace

void ParseLayerOptions(const LayerParameter& layer, pb::Message* options) {
  const std::string& text = layer.python_param().param_str();
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  if (!parser.ParseFromString(text, options)) {
    if (error.message.empty() || error.message.back() != '.') {
      error.message += '.';
    }
    throw std::invalid_argument("can't read param_str \"" + text + "\". " +
                                error.message +
                                " Write 'name: value' pairs; the names are " +
                                ListOptions(*options->GetDescriptor()) + ".");
  }
}

}  // namespace caffe
