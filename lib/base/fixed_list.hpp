#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

namespace tutti::detail {

/// A short list that travels as plain bytes.
template <class T, std::size_t Capacity>
class FixedList {
 public:
  void push_back(const T& item) { items_.at(count_++) = item; }

  int size() const { return static_cast<int>(std::min(count_, Capacity)); }
  bool empty() const { return count_ == 0; }
  const T& operator[](int index) const { return items_.at(static_cast<std::size_t>(index)); }
  const T* begin() const { return items_.data(); }
  const T* end() const { return items_.data() + size(); }

 private:
  std::array<T, Capacity> items_{};
  std::size_t count_ = 0;
};

}  // namespace tutti::detail
