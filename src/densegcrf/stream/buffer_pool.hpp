#ifndef DENSEGCRF_STREAM_BUFFER_POOL_HPP_
#define DENSEGCRF_STREAM_BUFFER_POOL_HPP_

#include <map>

#include "densegcrf/cpu/host_buffer.hpp"

namespace densegcrf {

// Lends uninitialised memory, and keeps what comes back for the next borrower.
class BufferPool {
 public:
  // The smallest idle buffer that is large enough. Failing that, a new one
  // takes the place of the largest.
  float* Take(Index count) {
    auto found = idle_.lower_bound(count);
    if (found == idle_.end()) {
      if (!idle_.empty()) idle_.erase(std::prev(found));
      HostBuffer<float> buffer;
      buffer.Reserve(count);
      found = idle_.emplace(count, std::move(buffer));
    }
    float* data = found->second.data();
    lent_.emplace(data, idle_.extract(found));
    return data;
  }

  // Takes the buffer back, if there is one, and nulls the pointer.
  void Return(float*& data) {
    if (data) idle_.insert(std::move(lent_.extract(data).mapped()));
    data = nullptr;
  }

 private:
  using Idle = std::multimap<Index, HostBuffer<float>>;  // By capacity.
  Idle idle_;
  std::map<float*, Idle::node_type> lent_;
};

}  // namespace densegcrf

#endif  // DENSEGCRF_STREAM_BUFFER_POOL_HPP_
