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

// A blob's arrays, on the host or on the GPU. A null blob has null data.
template <typename Dtype, bool kOnHost>
struct BlobMemory {
  static const Dtype* Data(const Blob<Dtype>* blob) {
    if (!blob) return nullptr;
    return kOnHost ? blob->cpu_data() : blob->gpu_data();
  }
  static Dtype* MutableData(Blob<Dtype>* blob) {
    return kOnHost ? blob->mutable_cpu_data() : blob->mutable_gpu_data();
  }
  static const Dtype* Diff(const Blob<Dtype>* blob) {
    return kOnHost ? blob->cpu_diff() : blob->gpu_diff();
  }
  static Dtype* MutableDiff(Blob<Dtype>* blob, bool wanted) {
    if (!blob || !wanted) return nullptr;
    return kOnHost ? blob->mutable_cpu_diff() : blob->mutable_gpu_diff();
  }
};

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
                      const std::string& pairwise,
                      const std::string& optional = "") {
    const std::size_t most = optional.empty() ? 2 : 3;
    if (bottom.size() < 2 || bottom.size() > most || top.size() != 1) {
      throw std::invalid_argument(
          "give it two bottoms (unary, then " + pairwise +
          ") and one top, not " + std::to_string(bottom.size()) + " and " +
          std::to_string(top.size()) + "." +
          (optional.empty() ? ""
                            : " A third bottom may give " + optional + "."));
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

  // These run a pass if there is anything to do, and name the layer in errors.
  template <typename Run>
  void GuardForward(const Blobs& top, const Run& run) {
    // An empty blob may have no memory.
    if (top[0]->count() > 0) WithLayerName(this->layer_param_, run);
  }

  template <typename Run>
  void GuardBackward(const Blobs& top, const Blobs& bottom, bool wanted,
                     const Run& run) {
    WithLayerName(this->layer_param_, [&] {
      if (top[0]->shape() != bottom[0]->shape()) {
        throw std::invalid_argument(
            "its blobs were reshaped after the forward pass. Run it again.");
      }
      if (top[0]->count() > 0 && wanted) run();
    });
  }

  // The passes of a layer without parameters, wherever the back end runs. The
  // `third` bottom, if the solver takes one, may be null.
  template <typename Solver, typename Backend, typename... Third>
  void RunForward(Solver& solver, Backend& backend, const Blobs& bottom,
                  const Blobs& top, Third*... third) {
    using In = BlobMemory<Dtype, Backend::kOnHost>;
    GuardForward(top, [&] {
      solver.Forward(backend, options_, ShapeOf(bottom), In::Data(bottom[0]),
                     In::Data(bottom[1]), In::MutableData(top[0]),
                     In::Data(third)...);
    });
  }

  template <typename Solver, typename Backend, typename... Third>
  void RunBackward(Solver& solver, Backend& backend, const Blobs& top,
                   const vector<bool>& propagate_down, const Blobs& bottom,
                   Third*... third) {
    using In = BlobMemory<Dtype, Backend::kOnHost>;
    const bool wanted =
        propagate_down[0] || propagate_down[1] || propagate_down.back();
    GuardBackward(top, bottom, wanted, [&] {
      solver.Backward(backend, ShapeOf(bottom), In::Data(bottom[1]),
                      In::Diff(top[0]),
                      In::MutableDiff(bottom[0], propagate_down[0]),
                      In::MutableDiff(bottom[1], propagate_down[1]),
                      In::MutableDiff(third, propagate_down.back())...);
    });
  }

  static std::string Describe(const Blob<Dtype>& blob) {
    std::string text;
    for (const int size : blob.shape()) {
      text += (text.empty() ? "" : " x ") + std::to_string(size);
    }
    return text.empty() ? "a scalar" : text;
  }

  densegcrf::Options options_;
};

}  // namespace caffe

#endif  // CAFFE_GCRF_LAYER_HPP_
