#include "caffe/layers/lean_layer.hpp"

#include <boost/make_shared.hpp>
#include <boost/weak_ptr.hpp>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "caffe/layer_factory.hpp"
#include "caffe/util/plugin_layer.hpp"
#include "lean.pb.h"

namespace caffe {
namespace {

// What this thread's nets share under `key`. It goes with the last of them.
template <typename T, typename Make>
shared_ptr<T> Shared(const std::string& key, const Make& make) {
  thread_local std::map<std::string, boost::weak_ptr<T>> known;
  shared_ptr<T> found = known[key].lock();
  if (!found) known[key] = found = make();
  return found;
}

template <typename Dtype>
shared_ptr<Blob<Dtype>> SharedBlob(const std::string& key) {
  return Shared<Blob<Dtype>>(key,
                             [] { return boost::make_shared<Blob<Dtype>>(); });
}

}  // namespace

template <typename Dtype>
void LeanLayer<Dtype>::LayerSetUp(const Blobs& bottom, const Blobs& top) {
  WithLayerName(this->layer_param_, [&] {
    densegcrf::LeanParameter options;
    ParseLayerOptions(this->layer_param_, &options);
    const std::string& type = options.type();
    if ((type != "Convolution" && type != "BatchNorm" && type != "Scale" &&
         type != "Eltwise") ||
        bottom.empty() || bottom[0]->num_axes() != 4 || top.size() != 1) {
      throw std::invalid_argument(
          "give it the type Convolution, BatchNorm, Scale or Eltwise, bottoms "
          "with four axes, and one top.");
    }
    LayerParameter plain(this->layer_param_);
    plain.set_type(type);
    const auto make = [&] {
      const auto layer = LayerRegistry<Dtype>::CreateLayer(plain);
      layer->SetUp(bottom, top);
      return layer;
    };
    this->blobs_ = make()->blobs();

    LayerParameter key(plain);
    key.clear_name();
    key.clear_bottom();
    key.clear_top();
    key.clear_param();
    key.clear_python_param();
    stock_ = Shared<Layer<Dtype>>(key.SerializeAsString() + " " +
                                      std::to_string(bottom.size()) + " " +
                                      std::to_string(bottom[0]->channels()),
                                  make);
    if (options.has_buffer()) {
      buffer_ = SharedBlob<Dtype>(std::to_string(options.buffer()));
    }
    if (type == "BatchNorm") discarded_ = SharedBlob<Dtype>("discarded");
  });
}

template <typename Dtype>
void LeanLayer<Dtype>::Reshape(const Blobs& bottom, const Blobs& top) {
  stock_->Reshape(bottom, top);
  if (buffer_) {
    buffer_->ReshapeLike(*top[0]);
    top[0]->ShareData(*buffer_);
  }
}

template <typename Dtype>
void LeanLayer<Dtype>::LendParameters() {
  for (size_t i = 0; i < this->blobs_.size(); ++i) {
    stock_->blobs()[i]->ShareData(*this->blobs_[i]);
    stock_->blobs()[i]->ShareDiff(*this->blobs_[i]);
    stock_->set_param_propagate_down(i, this->param_propagate_down(i));
  }
}

template <typename Dtype>
void LeanLayer<Dtype>::Forward_cpu(const Blobs& bottom, const Blobs& top) {
  LendParameters();
  stock_->Forward(bottom, top);
}

template <typename Dtype>
void LeanLayer<Dtype>::Backward_cpu(const Blobs& top,
                                    const vector<bool>& propagate_down,
                                    const Blobs& bottom) {
  LendParameters();
  if (discarded_) stock_->Forward(bottom, {discarded_.get()});
  stock_->Reshape(bottom, top);
  stock_->Backward(top, propagate_down, bottom);
}

INSTANTIATE_CLASS(LeanLayer);
REGISTER_LAYER_CLASS(Lean);

}  // namespace caffe
