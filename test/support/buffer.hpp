#pragma once

#include <span>
#include <vector>

#include "support/fixture.hpp"

namespace tutti::test {

/// Elements in the memory of a rank's device. A rank has one at a time, and all ranks make and read theirs together.
template <class T>
class Buffer {
 public:
  Buffer(Rank& rank, const std::vector<T>& values) : rank_(rank) {
    rank.meet();
    memory_ = rank.engine.allocate(values.size() * sizeof(T) + 1).first(values.size() * sizeof(T));
    if (!values.empty()) rank.engine.copy(memory_.data(), std::as_bytes(std::span{values}));
    rank.meet();
  }

  T* at(std::size_t index = 0) const { return reinterpret_cast<T*>(memory_.data()) + index; }

  /// Once the stream's work is done.
  std::vector<T> read() const {
    rank_.engine.synchronize();
    rank_.meet();
    std::vector<T> values(memory_.size() / sizeof(T));
    rank_.engine.copy(reinterpret_cast<std::byte*>(values.data()), memory_);
    return values;
  }

 private:
  Rank& rank_;
  std::span<std::byte> memory_;
};

}  // namespace tutti::test
