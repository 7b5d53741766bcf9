// Values as the plain bytes in which they travel.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "lib/base/error.hpp"

namespace tutti::detail {

using Bytes = std::vector<std::byte>;

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span{&value, 1});
}
template <class T>
std::span<std::byte> writable_bytes_of(T& value) {
  return std::as_writable_bytes(std::span{&value, 1});
}

inline Bytes copy_of(std::span<const std::byte> bytes) { return {bytes.begin(), bytes.end()}; }
inline std::string_view text_in(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Takes a value off the front. Throws Error if there are too few bytes.
template <class T>
T take_value(std::span<const std::byte>& bytes) {
  if (bytes.size() < sizeof(T)) fail("a peer sent a message of {} bytes; expected {}", bytes.size(), sizeof(T));
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return value;
}

}  // namespace tutti::detail
