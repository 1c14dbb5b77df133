// One edge of a sparse G-CRF. With weight w of sign s, between variables a and
// b, it adds |w| (a + s b)^2 to x'Hx: w off the diagonal, and |w| twice on it.
#ifndef DENSEGCRF_SPARSE_EDGE_HPP_
#define DENSEGCRF_SPARSE_EDGE_HPP_

#include <cmath>

#include "densegcrf/backend.hpp"

namespace densegcrf {

// The edge's share of (H x) at a. A large weight makes s a + b small, so that
// is formed first: |w| a + w b would cancel.
template <typename V>
DENSEGCRF_ELEMENTWISE V Pull(V w, V a, V b) {
  return w * (std::copysign(V{1}, w) * a + b);
}

// The derivative of g'Hx by w, for scalars or vectors of them. At w = 0, where
// |w| has a kink, it is the mean of the two sides'.
template <typename V>
DENSEGCRF_ELEMENTWISE __attribute__((always_inline)) inline V Slope(V w, V xa,
                                                                    V xb, V ga,
                                                                    V gb) {
  const V zero{}, one = zero + 1;
  const V sign = (w > zero ? one : zero) - (w < zero ? one : zero);
  return (xb + sign * xa) * ga + (xa + sign * xb) * gb;
}

}  // namespace densegcrf

#endif  // DENSEGCRF_SPARSE_EDGE_HPP_
