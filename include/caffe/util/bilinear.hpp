// Bilinear resizing, an element at a time, for the CPU and the GPU alike. The
// gradient is gathered, so it needs no atomics.
#ifndef CAFFE_UTIL_BILINEAR_HPP_
#define CAFFE_UTIL_BILINEAR_HPP_

#include "densegcrf/backend.hpp"

namespace caffe {

// One axis. Output o lies at input position offset + o * step, or at the
// input's nearer end if that is outside it.
struct BilinearAxis {
  int in, out;
  double step, offset;

  template <typename T>
  struct Tap {
    int low, high;
    T fraction;  // The weight of `high`.
  };

  template <typename T>
  DENSEGCRF_ELEMENTWISE Tap<T> TapOf(int o) const {
    const double position = Clamped(offset + o * step, in - 1);
    const int low = static_cast<int>(position);
    return {low, low + (position > low), T(position - low)};
  }

  // The weight of input i in output o.
  template <typename T>
  DENSEGCRF_ELEMENTWISE T Weight(int o, int i) const {
    const Tap<T> tap = TapOf<T>(o);
    return tap.low == i ? 1 - tap.fraction : tap.high == i ? tap.fraction : 0;
  }

  // Every output that reads input i is in [First(i), End(i)).
  DENSEGCRF_ELEMENTWISE int First(int i) const {
    return i == 0 ? 0 : Clamped((i - 1 - offset) / step, out);
  }
  DENSEGCRF_ELEMENTWISE int End(int i) const {
    return i == in - 1 ? out : Clamped((i + 1 - offset) / step + 1, out);
  }

  DENSEGCRF_ELEMENTWISE static double Clamped(double value, int most) {
    return value < 0 ? 0 : value > most ? most : value;
  }
};

template <typename T>
struct Bilinear {
  BilinearAxis rows, columns;

  DENSEGCRF_ELEMENTWISE T Output(const T* plane, int y, int x) const {
    const auto row = rows.TapOf<T>(y);
    const auto column = columns.TapOf<T>(x);
    const T* above = plane + row.low * columns.in;
    const T* below = plane + row.high * columns.in;
    const T left = 1 - column.fraction, right = column.fraction;
    return (1 - row.fraction) *
               (left * above[column.low] + right * above[column.high]) +
           row.fraction *
               (left * below[column.low] + right * below[column.high]);
  }

  DENSEGCRF_ELEMENTWISE T Gradient(const T* plane, int y, int x) const {
    const int first = columns.First(x), end = columns.End(x);
    T sum = 0;
    for (int row = rows.First(y); row < rows.End(y); ++row) {
      const T weight = rows.Weight<T>(row, y);
      if (weight == 0) continue;
      for (int column = first; column < end; ++column) {
        sum += weight * columns.Weight<T>(column, x) *
               plane[row * columns.out + column];
      }
    }
    return sum;
  }

  // Element `index` of the top, or with kBackward of the bottom's gradient.
  template <bool kBackward>
  DENSEGCRF_ELEMENTWISE T Element(const T* source, int index) const {
    const int height = kBackward ? rows.in : rows.out;
    const int width = kBackward ? columns.in : columns.out;
    const int plane = index / width / height;
    const int y = index / width % height, x = index % width;
    return kBackward ? Gradient(source + plane * rows.out * columns.out, y, x)
                     : Output(source + plane * rows.in * columns.in, y, x);
  }
};

}  // namespace caffe

#endif  // CAFFE_UTIL_BILINEAR_HPP_
