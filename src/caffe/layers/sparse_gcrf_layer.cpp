#include "caffe/layers/sparse_gcrf_layer.hpp"

#include <stdexcept>
#include <vector>

#include "caffe/layer_factory.hpp"
#include "caffe/util/plugin_layer.hpp"
#include "densegcrf.pb.h"

namespace caffe {

template <typename Dtype>
void SparseGCRFLayer<Dtype>::LayerSetUp(const vector<Blob<Dtype>*>& bottom,
                                        const vector<Blob<Dtype>*>& top) {
  WithLayerName(this->layer_param_, [&] {
    const auto parsed =
        this->template ReadOptions<densegcrf::SparseGCRFParameter>(
            bottom, top, "weights", "the confidence");
    neighbors_ = parsed.neighbors();
    potts_ = parsed.potts();
  });
}

template <typename Dtype>
densegcrf::SparseShape SparseGCRFLayer<Dtype>::ShapeOf(
    const vector<Blob<Dtype>*>& bottom) const {
  if (!this->Aligned(bottom)) {
    throw std::invalid_argument(
        "the bottoms must be unary (n x L x H x W), then weights "
        "(n x C x H x W), but they are " +
        this->Describe(bottom) + ". Give both streams the same stride.");
  }
  const Blob<Dtype>& unary = *bottom[0];
  const Blob<Dtype>* confidence = Confidence(bottom);
  if (confidence &&
      confidence->shape() !=
          vector<int>{unary.num(), 1, unary.height(), unary.width()}) {
    throw std::invalid_argument(
        "the unary scores must be n x L x H x W and the confidence n x 1 x H x "
        "W, but they are " +
        this->Describe(unary) + " and " + this->Describe(*confidence) + ".");
  }
  const densegcrf::SparseShape shape{
      unary.num(), unary.channels(), unary.height(),       unary.width(),
      neighbors_,  potts_,           confidence != nullptr};
  densegcrf::Validate(shape, bottom[1]->channels());
  return shape;
}

template <typename Dtype>
void SparseGCRFLayer<Dtype>::Reshape(const vector<Blob<Dtype>*>& bottom,
                                     const vector<Blob<Dtype>*>& top) {
  WithLayerName(this->layer_param_, [&] { ShapeOf(bottom); });
  top[0]->ReshapeLike(*bottom[0]);
}

template <typename Dtype>
void SparseGCRFLayer<Dtype>::Forward_cpu(const vector<Blob<Dtype>*>& bottom,
                                         const vector<Blob<Dtype>*>& top) {
  densegcrf::CpuSparseBackend<Dtype> backend;
  this->RunForward(cpu_solver_, backend, bottom, top, Confidence(bottom));
}

template <typename Dtype>
void SparseGCRFLayer<Dtype>::Backward_cpu(const vector<Blob<Dtype>*>& top,
                                          const vector<bool>& propagate_down,
                                          const vector<Blob<Dtype>*>& bottom) {
  densegcrf::CpuSparseBackend<Dtype> backend;
  this->RunBackward(cpu_solver_, backend, top, propagate_down, bottom,
                    Confidence(bottom));
}

INSTANTIATE_CLASS(SparseGCRFLayer);
REGISTER_LAYER_CLASS(SparseGCRF);

}  // namespace caffe
