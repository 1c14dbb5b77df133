// Memory for large grids. Faulting it in a small page at a time would take as
// long as several steps of a solve.
#ifndef DENSEGCRF_CPU_HUGE_PAGES_HPP_
#define DENSEGCRF_CPU_HUGE_PAGES_HPP_

#include <cstddef>

#include "densegcrf/cpu/host_buffer.hpp"

namespace densegcrf {

// Does nothing to a small array, or where the system has no huge pages.
void AdviseHugePages(void* data, std::size_t bytes);

template <typename T>
class HugeBuffer {
 public:
  // Growing discards the contents.
  void Reserve(Index count) {
    if (count <= capacity_) return;
    capacity_ = 0;
    buffer_.Reserve(count);
    AdviseHugePages(data(), count * sizeof(T));
    capacity_ = count;
  }

  T* data() const { return buffer_.data(); }
  T& operator[](Index i) const { return data()[i]; }
  Index capacity() const { return capacity_; }

 private:
  HostBuffer<T> buffer_;
  Index capacity_ = 0;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_HUGE_PAGES_HPP_
