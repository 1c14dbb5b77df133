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

}  // namespace

template <typename Dtype>
void DenseGCRFLayer<Dtype>::LayerSetUp(const vector<Blob<Dtype>*>& bottom,
                                       const vector<Blob<Dtype>*>& top) {
  WithLayerName(this->layer_param_, [&] {
    const auto parsed =
        this->template ReadOptions<densegcrf::DenseGCRFParameter>(bottom, top,
                                                                  "embeddings");
    this->options_.method = static_cast<densegcrf::Method>(parsed.solver());
    coupling_ = Coupling(parsed.reference_pixels(), parsed.saturation_pixels());
  });
}

template <typename Dtype>
densegcrf::Shape DenseGCRFLayer<Dtype>::ShapeOf(
    const vector<Blob<Dtype>*>& bottom) const {
  const Blob<Dtype>& unary = *bottom[0];
  const Blob<Dtype>& embeddings = *bottom[1];
  if (!this->Aligned(bottom) || unary.channels() == 0 ||
      embeddings.channels() % unary.channels() != 0) {
    throw std::invalid_argument(
        "the bottoms must be unary (n x L x H x W), then embeddings "
        "(n x D*L x H x W), but they are " +
        this->Describe(bottom) +
        ". Give both streams the same stride, and the embeddings a num_output "
        "that is a multiple of L.");
  }
  return {unary.num(), embeddings.channels() / unary.channels(),
          unary.count(1)};
}

template <typename Dtype>
void DenseGCRFLayer<Dtype>::Reshape(const vector<Blob<Dtype>*>& bottom,
                                    const vector<Blob<Dtype>*>& top) {
  WithLayerName(this->layer_param_, [&] {
    densegcrf::Validate(ShapeOf(bottom), this->options_.method);
  });
  this->options_.coupling = coupling_.For(bottom[0]->count(2));
  top[0]->ReshapeLike(*bottom[0]);
}

template <typename Dtype>
void DenseGCRFLayer<Dtype>::Forward_cpu(const vector<Blob<Dtype>*>& bottom,
                                        const vector<Blob<Dtype>*>& top) {
  densegcrf::CpuBackend<Dtype> backend(Gemv<Dtype>);
  this->RunForward(cpu_solver_, backend, bottom, top);
}

template <typename Dtype>
void DenseGCRFLayer<Dtype>::Backward_cpu(const vector<Blob<Dtype>*>& top,
                                         const vector<bool>& propagate_down,
                                         const vector<Blob<Dtype>*>& bottom) {
  densegcrf::CpuBackend<Dtype> backend(Gemv<Dtype>);
  this->RunBackward(cpu_solver_, backend, top, propagate_down, bottom);
}

INSTANTIATE_CLASS(DenseGCRFLayer);
REGISTER_LAYER_CLASS(DenseGCRF);

}  // namespace caffe
