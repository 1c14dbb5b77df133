#include "caffe/layers/bilinear_resize_layer.hpp"

#include <climits>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "caffe/layer_factory.hpp"
#include "caffe/util/math_functions.hpp"
#include "caffe/util/plugin_layer.hpp"
#include "resize.pb.h"

namespace caffe {
namespace {

template <bool kBackward, typename Dtype>
void Resize(const Bilinear<Dtype> resize, const Dtype* source, int count,
            Dtype* target) {
  for (int i = 0; i < count; ++i) {
    target[i] = resize.template Element<kBackward>(source, i);
  }
}

}  // namespace

template <typename Dtype>
void BilinearResizeLayer<Dtype>::LayerSetUp(const vector<Blob<Dtype>*>& bottom,
                                            const vector<Blob<Dtype>*>& top) {
  WithLayerName(this->layer_param_, [&] {
    densegcrf::BilinearResizeParameter parsed;
    ParseLayerOptions(this->layer_param_, &parsed);
    if (bottom.size() != (parsed.has_scale() ? 1u : 2u) || top.size() != 1 ||
        top[0] == bottom[0] || top[0] == bottom.back()) {
      throw std::invalid_argument(
          "give it a top of its own, and either one bottom and a scale, or a "
          "second bottom whose size it takes.");
    }
    scale_ = parsed.scale();
    if (parsed.has_scale() && !(scale_ > 0 && std::isfinite(scale_))) {
      throw std::invalid_argument("scale must be a positive number.");
    }
    step_.assign(parsed.step().begin(), parsed.step().end());
    offset_.assign(parsed.offset().begin(), parsed.offset().end());
    bool valid = step_.size() == offset_.size() && step_.size() <= 2;
    for (size_t i = 0; valid && i < step_.size(); ++i) {
      valid = step_[i] > 0 && std::isfinite(step_[i] + offset_[i]);
    }
    if (!valid) {
      throw std::invalid_argument(
          "give a positive step and an offset, once for both axes or once for "
          "each.");
    }
  });
}

template <typename Dtype>
void BilinearResizeLayer<Dtype>::Reshape(const vector<Blob<Dtype>*>& bottom,
                                         const vector<Blob<Dtype>*>& top) {
  WithLayerName(this->layer_param_, [&] {
    for (const Blob<Dtype>* blob : bottom) {
      if (blob->num_axes() != 4 || blob->count() == 0) {
        throw std::invalid_argument("a bottom must be n x C x H x W, not " +
                                    blob->shape_string() + ".");
      }
    }
    const Blob<Dtype>& input = *bottom[0];
    // The margin keeps a product such as 100 * 0.29 from rounding down.
    const auto side = [&](int axis) -> double {
      if (bottom.size() == 2) return bottom[1]->shape(axis);
      return std::floor((input.shape(axis) - 1) * scale_ + 1e-6) + 1;
    };
    if (side(2) * side(3) * input.count(0, 2) > INT_MAX) {
      throw std::invalid_argument(
          "the top would pass Caffe's limit of 2^31 elements. Use a smaller "
          "size.");
    }
    const auto along = [&](int axis) -> BilinearAxis {
      const int in = input.shape(axis), out = side(axis);
      if (step_.empty()) {
        return {in, out, out == 1 ? 1 : (in - 1.0) / (out - 1), 0};
      }
      const int given = axis == 2 ? 0 : step_.size() - 1;
      return {in, out, step_[given], offset_[given]};
    };
    resize_ = {along(2), along(3)};
    top[0]->Reshape(input.num(), input.channels(), resize_.rows.out,
                    resize_.columns.out);
  });
}

template <typename Dtype>
void BilinearResizeLayer<Dtype>::Forward_cpu(const vector<Blob<Dtype>*>& bottom,
                                             const vector<Blob<Dtype>*>& top) {
  Resize<false>(resize_, bottom[0]->cpu_data(), top[0]->count(),
                top[0]->mutable_cpu_data());
}

template <typename Dtype>
void BilinearResizeLayer<Dtype>::Backward_cpu(
    const vector<Blob<Dtype>*>& top, const vector<bool>& propagate_down,
    const vector<Blob<Dtype>*>& bottom) {
  if (propagate_down[0]) {
    Resize<true>(resize_, top[0]->cpu_diff(), bottom[0]->count(),
                 bottom[0]->mutable_cpu_diff());
  }
  if (bottom.size() == 2 && propagate_down[1]) {
    caffe_set(bottom[1]->count(), Dtype(0), bottom[1]->mutable_cpu_diff());
  }
}

INSTANTIATE_CLASS(BilinearResizeLayer);
REGISTER_LAYER_CLASS(BilinearResize);

}  // namespace caffe
