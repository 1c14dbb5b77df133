#include "caffe/layers/dense_gcrf_layer.hpp"

#include <stdexcept>
#include <string>
#include <vector>

#include "caffe/layer_factory.hpp"
#include "caffe/util/math_functions.hpp"
#include "caffe/util/plugin_layer.hpp"
#include "densegcrf.pb.h"

namespace caffe {
namespace {

// Lends Caffe's BLAS to the core, which calls it with unit steps on whole
// column-major matrices: the transposes of Caffe's row-major ones.
template <typename Dtype>
void Gemv(const char* transpose, const int* rows, const int* columns,
          const Dtype* alpha, const Dtype* a, const int*, const Dtype* x,
          const int*, const Dtype* beta, Dtype* y, const int*) {
  caffe_cpu_gemv(*transpose == 'N' ? CblasTrans : CblasNoTrans, *columns, *rows,
                 *alpha, a, x, *beta, y);
}

template <typename Dtype>
std::string Describe(const Blob<Dtype>& blob) {
  std::string text;
  for (const int size : blob.shape()) {
    text += (text.empty() ? "" : " x ") + std::to_string(size);
  }
  return text.empty() ? "a scalar" : text;
}

}  // namespace

template <typename Dtype>
void DenseGCRFLayer<Dtype>::LayerSetUp(const vector<Blob<Dtype>*>& bottom,
                                       const vector<Blob<Dtype>*>& top) {
  WithLayerName(this->layer_param_, [&] {
    if (bottom.size() != 2 || top.size() != 1) {
      throw std::invalid_argument(
          "give it two bottoms (unary, then embeddings) and one top, not " +
          std::to_string(bottom.size()) + " and " + std::to_string(top.size()) +
          ".");
    }
    densegcrf::DenseGCRFParameter parsed;
    ParseLayerOptions(this->layer_param_, &parsed);
    options_.lambda = parsed.lambda();
    options_.method = static_cast<densegcrf::Method>(parsed.solver());
    options_.tolerance = parsed.tolerance();
    options_.max_steps = parsed.max_steps();
    reference_pixels_ = parsed.reference_pixels();
    densegcrf::Validate(options_);
  });
}

template <typename Dtype>
densegcrf::Shape DenseGCRFLayer<Dtype>::ShapeOf(
    const vector<Blob<Dtype>*>& bottom) const {
  const Blob<Dtype>& unary = *bottom[0];
  const Blob<Dtype>& embeddings = *bottom[1];
  if (unary.num_axes() != 4 || embeddings.num_axes() != 4 ||
      unary.channels() == 0 || embeddings.channels() % unary.channels() != 0 ||
      embeddings.num() != unary.num() ||
      embeddings.height() != unary.height() ||
      embeddings.width() != unary.width()) {
    throw std::invalid_argument(
        "the bottoms must be unary (n x L x H x W), then embeddings "
        "(n x D*L x H x W), but they are " +
        Describe(unary) + " and " + Describe(embeddings) +
        ". Give both streams the same stride, and the embeddings a num_output "
        "that is a multiple of L.");
  }
  return {unary.num(), embeddings.channels() / unary.channels(),
          unary.count(1)};
}

template <typename Dtype>
void DenseGCRFLayer<Dtype>::Reshape(const vector<Blob<Dtype>*>& bottom,
                                    const vector<Blob<Dtype>*>& top) {
  WithLayerName(this->layer_param_,
                [&] { densegcrf::Validate(ShapeOf(bottom), options_.method); });
  if (reference_pixels_ > 0) {
    options_.coupling = reference_pixels_ / bottom[0]->count(2);
  }
  top[0]->ReshapeLike(*bottom[0]);
}

template <typename Dtype>
void DenseGCRFLayer<Dtype>::Forward_cpu(const vector<Blob<Dtype>*>& bottom,
                                        const vector<Blob<Dtype>*>& top) {
  if (top[0]->count() == 0) return;  // An empty blob may have no memory at all.
  WithLayerName(this->layer_param_, [&] {
    densegcrf::CpuBackend<Dtype> backend(Gemv<Dtype>);
    cpu_solver_.Forward(backend, options_, ShapeOf(bottom),
                        bottom[0]->cpu_data(), bottom[1]->cpu_data(),
                        top[0]->mutable_cpu_data());
  });
}

template <typename Dtype>
bool DenseGCRFLayer<Dtype>::HasBackwardWork(
    const vector<Blob<Dtype>*>& top, const vector<bool>& propagate_down,
    const vector<Blob<Dtype>*>& bottom) const {
  if (top[0]->shape() != bottom[0]->shape()) {
    throw std::invalid_argument(
        "its blobs were reshaped after the forward pass. Run it again.");
  }
  return top[0]->count() > 0 && (propagate_down[0] || propagate_down[1]);
}

template <typename Dtype>
void DenseGCRFLayer<Dtype>::Backward_cpu(const vector<Blob<Dtype>*>& top,
                                         const vector<bool>& propagate_down,
                                         const vector<Blob<Dtype>*>& bottom) {
  WithLayerName(this->layer_param_, [&] {
    if (!HasBackwardWork(top, propagate_down, bottom)) return;
    densegcrf::CpuBackend<Dtype> backend(Gemv<Dtype>);
    cpu_solver_.Backward(
        backend, ShapeOf(bottom), bottom[1]->cpu_data(), top[0]->cpu_diff(),
        propagate_down[0] ? bottom[0]->mutable_cpu_diff() : nullptr,
        propagate_down[1] ? bottom[1]->mutable_cpu_diff() : nullptr);
  });
}

INSTANTIATE_CLASS(DenseGCRFLayer);
REGISTER_LAYER_CLASS(DenseGCRF);

}  // namespace caffe
