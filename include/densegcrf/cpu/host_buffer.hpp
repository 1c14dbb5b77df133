#ifndef DENSEGCRF_CPU_HOST_BUFFER_HPP_
#define DENSEGCRF_CPU_HOST_BUFFER_HPP_

#include <cstddef>
#include <memory>
#include <new>

#include "densegcrf/problem.hpp"

namespace densegcrf {

// Uninitialised memory, aligned to a cache line, that only ever grows.
template <typename T>
class HostBuffer {
 public:
  // Growing discards the contents.
  void Reserve(Index count) {
    if (count <= capacity_) return;
    storage_.reset();
    capacity_ = 0;
    // Aligned by hand: glibc's aligned allocations fragment its heap.
    std::size_t space = count * sizeof(T) + kAlignment;
    storage_.reset(new char[space]);
    void* start = storage_.get();
    data_ = static_cast<T*>(
        std::align(kAlignment, count * sizeof(T), start, space));
    capacity_ = count;
  }

  T* data() const { return data_; }

 private:
  static constexpr std::size_t kAlignment = 64;

  std::unique_ptr<char[]> storage_;
  T* data_ = nullptr;
  Index capacity_ = 0;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_HOST_BUFFER_HPP_
