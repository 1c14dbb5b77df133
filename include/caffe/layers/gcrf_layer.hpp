#ifndef CAFFE_GCRF_LAYER_HPP_
#define CAFFE_GCRF_LAYER_HPP_

#include <stdexcept>
#include <string>
#include <vector>

#include "caffe/blob.hpp"
#include "caffe/layer.hpp"
#include "caffe/util/plugin_layer.hpp"
#include "densegcrf/problem.hpp"

namespace caffe {

/**
 * @brief What the G-CRF layers share. Each takes unary scores and a pairwise
 *        blob, and gives scores shaped like the first.
 *
 * They count their own blobs, because Caffe's count would kill the Python
 * interpreter rather than throw.
 */
template <typename Dtype, typename Shape>
class GCRFLayer : public Layer<Dtype> {
 public:
  explicit GCRFLayer(const LayerParameter& param) : Layer<Dtype>(param) {}

 protected:
  using Blobs = vector<Blob<Dtype>*>;

  // Counts the blobs, parses the options, and takes those that all layers have.
  template <typename Message>
  Message ReadOptions(const Blobs& bottom, const Blobs& top,
                      const std::string& pairwise) {
    if (bottom.size() != 2 || top.size() != 1) {
      throw std::invalid_argument("give it two bottoms (unary, then " +
                                  pairwise + ") and one top, not " +
                                  std::to_string(bottom.size()) + " and " +
                                  std::to_string(top.size()) + ".");
    }
    Message parsed;
    ParseLayerOptions(this->layer_param_, &parsed);
    options_.lambda = parsed.lambda();
    options_.tolerance = parsed.tolerance();
    options_.max_steps = parsed.max_steps();
    densegcrf::Validate(options_);
    return parsed;
  }

  // Whether both bottoms have four axes, and agree in all but their channels.
  static bool Aligned(const Blobs& bottom) {
    const Blob<Dtype>& first = *bottom[0];
    const Blob<Dtype>& second = *bottom[1];
    return first.num_axes() == 4 && second.num_axes() == 4 &&
           first.num() == second.num() && first.height() == second.height() &&
           first.width() == second.width();
  }

  static std::string Describe(const Blobs& bottom) {
    return Describe(*bottom[0]) + " and " + Describe(*bottom[1]);
  }

  // Throws std::invalid_argument if the bottoms don't fit together.
  virtual Shape ShapeOf(const Blobs& bottom) const = 0;

  // The passes, on the blobs' memory wherever the back end runs.
  template <typename Solver, typename Backend>
  void RunForward(Solver& solver, Backend& backend, const Blobs& bottom,
                  const Blobs& top) {
    if (top[0]->count() == 0) return;  // An empty blob may have no memory.
    constexpr bool kHost = Backend::kOnHost;
    WithLayerName(this->layer_param_, [&] {
      solver.Forward(
          backend, options_, ShapeOf(bottom), Data(bottom[0], kHost),
          Data(bottom[1], kHost),
          kHost ? top[0]->mutable_cpu_data() : top[0]->mutable_gpu_data());
    });
  }

  template <typename Solver, typename Backend>
  void RunBackward(Solver& solver, Backend& backend, const Blobs& top,
                   const vector<bool>& propagate_down, const Blobs& bottom) {
    constexpr bool kHost = Backend::kOnHost;
    const auto gradient = [&](int i) -> Dtype* {
      if (!propagate_down[i]) return nullptr;
      return kHost ? bottom[i]->mutable_cpu_diff()
                   : bottom[i]->mutable_gpu_diff();
    };
    WithLayerName(this->layer_param_, [&] {
      if (top[0]->shape() != bottom[0]->shape()) {
        throw std::invalid_argument(
            "its blobs were reshaped after the forward pass. Run it again.");
      }
      if (top[0]->count() == 0 || !(propagate_down[0] || propagate_down[1]))
        return;
      solver.Backward(backend, ShapeOf(bottom), Data(bottom[1], kHost),
                      kHost ? top[0]->cpu_diff() : top[0]->gpu_diff(),
                      gradient(0), gradient(1));
    });
  }

  densegcrf::Options options_;

 private:
  static const Dtype* Data(const Blob<Dtype>* blob, bool on_host) {
    return on_host ? blob->cpu_data() : blob->gpu_data();
  }

  static std::string Describe(const Blob<Dtype>& blob) {
    std::string text;
    for (const int size : blob.shape()) {
      text += (text.empty() ? "" : " x ") + std::to_string(size);
    }
    return text.empty() ? "a scalar" : text;
  }
};

}  // namespace caffe

#endif  // CAFFE_GCRF_LAYER_HPP_
