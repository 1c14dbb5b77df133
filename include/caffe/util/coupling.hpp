#ifndef CAFFE_UTIL_COUPLING_HPP_
#define CAFFE_UTIL_COUPLING_HPP_

#include <algorithm>
#include <stdexcept>

namespace caffe {

// How a dense G-CRF's coupling depends on the size of its grid, as the options
// reference_pixels and saturation_pixels ask.
class Coupling {
 public:
  Coupling() = default;
  Coupling(double reference_pixels, double saturation_pixels)
      : reference_(reference_pixels), saturation_(saturation_pixels) {
    if (reference_ > 0 && saturation_ > 0) {
      throw std::invalid_argument(
          "give reference_pixels or saturation_pixels, not both.");
    }
  }

  double For(double pixels) const {
    if (reference_ > 0) return reference_ / pixels;
    return saturation_ > 0 ? std::min(1.0, saturation_ / pixels) : 1;
  }

 private:
  double reference_ = 0, saturation_ = 0;
};

}  // namespace caffe

#endif  // CAFFE_UTIL_COUPLING_HPP_
