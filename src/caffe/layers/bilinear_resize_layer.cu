#include <vector>

#include "caffe/layers/bilinear_resize_layer.hpp"
#include "caffe/util/math_functions.hpp"

namespace caffe {
namespace {

template <bool kBackward, typename Dtype>
__global__ void ResizeKernel(const Bilinear<Dtype> resize, const Dtype* source,
                             int count, Dtype* target) {
  CUDA_KERNEL_LOOP(i, count) {
    target[i] = resize.template Element<kBackward>(source, i);
  }
}

template <bool kBackward, typename Dtype>
void Resize(const Bilinear<Dtype>& resize, const Dtype* source, int count,
            Dtype* target) {
  ResizeKernel<kBackward><<<CAFFE_GET_BLOCKS(count), CAFFE_CUDA_NUM_THREADS>>>(
      resize, source, count, target);
  CUDA_POST_KERNEL_CHECK;
}

}  // namespace

template <typename Dtype>
void BilinearResizeLayer<Dtype>::Forward_gpu(const vector<Blob<Dtype>*>& bottom,
                                             const vector<Blob<Dtype>*>& top) {
  Resize<false>(resize_, bottom[0]->gpu_data(), top[0]->count(),
                top[0]->mutable_gpu_data());
}

template <typename Dtype>
void BilinearResizeLayer<Dtype>::Backward_gpu(
    const vector<Blob<Dtype>*>& top, const vector<bool>& propagate_down,
    const vector<Blob<Dtype>*>& bottom) {
  if (propagate_down[0]) {
    Resize<true>(resize_, top[0]->gpu_diff(), bottom[0]->count(),
                 bottom[0]->mutable_gpu_diff());
  }
  if (bottom.size() == 2 && propagate_down[1]) {
    caffe_gpu_set(bottom[1]->count(), Dtype(0), bottom[1]->mutable_gpu_diff());
  }
}

INSTANTIATE_LAYER_GPU_FUNCS(BilinearResizeLayer);

}  // namespace caffe
