// A dense G-CRF whose embeddings are a 1x1 convolution of some features:
// A = [W_1 F ... W_L F], with F the C x HW features and W_l the D x C weights
// of label l.
#ifndef DENSEGCRF_FACTORED_PROBLEM_HPP_
#define DENSEGCRF_FACTORED_PROBLEM_HPP_

#include "densegcrf/problem.hpp"

namespace densegcrf {

// Beyond this C, FF' would take too much memory.
constexpr int kMaxGramChannels = 2048;

struct FactoredShape {
  int batch = 0;
  int channels = 0;   // C
  int dimension = 0;  // D
  int labels = 0;     // L
  Index pixels = 0;   // H * W

  // The solver makes the bias one more channel, and pads the channels with
  // zeros to whole cache lines.
  int padded() const { return (channels / 16 + 1) * 16; }
  Index size() const { return labels * pixels; }

  bool operator==(const FactoredShape& other) const {
    return batch == other.batch && channels == other.channels &&
           dimension == other.dimension && labels == other.labels &&
           pixels == other.pixels;
  }
};

// Throws std::invalid_argument, with the cause and the remedy.
void Validate(const FactoredShape& shape);

// The convolution's arrays, or their gradients.
template <typename T>
struct Convolution {
  T* features;  // batch x C x H x W
  T* weight;    // (D*L) x C, with row d*L + l
  T* bias;      // D*L, or null
};

// One image's A, as the back ends take it. To them, F has padded() rows: the
// features, then a row that is all `constant`, then zeros.
template <typename T>
struct Factors : FactoredShape {
  const T* features;
  const T* weights;  // D x L x padded()
  T constant;        // 1 with a bias, and 0 without.
};

// How AA' is found: as the sum of W_l (FF') W_l', or from blocks of A that are
// formed and dropped in turn.
enum class Route { kFeatureGram, kBlocks };

// Compares the multiplications that each route takes.
inline Route CheaperRoute(const FactoredShape& shape) {
  const double c = shape.padded(), d = shape.dimension, l = shape.labels;
  const double p = static_cast<double>(shape.pixels);
  const double by_gram = c * c * p / 3 + l * d * c * (c / 2 + d);
  const double by_blocks = l * d * p * (c + d / 2);
  return shape.channels <= kMaxGramChannels && by_gram <= by_blocks
             ? Route::kFeatureGram
             : Route::kBlocks;
}

}  // namespace densegcrf

#endif  // DENSEGCRF_FACTORED_PROBLEM_HPP_
