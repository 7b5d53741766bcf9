// What the libFuzzer targets share. Each .cpp file here is a target that defines `fuzz`; test/fuzz/run finds it.
#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>

#include "lib/base/owner.hpp"
#include "tutti/error.hpp"

namespace tutti::detail {

/// The fuzzer's bytes, taken from the front.
class Input {
 public:
  explicit Input(std::span<const std::byte> bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  /// Fewer if the input runs out.
  std::span<const std::byte> bytes(std::size_t most = SIZE_MAX) {
    const std::span taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  std::string_view text() {
    const std::span taken = bytes();
    return {reinterpret_cast<const char*>(taken.data()), taken.size()};
  }
  /// Zeros where the input runs out.
  template <class T>
  T take() {
    std::array<std::byte, sizeof(T)> raw{};
    std::ranges::copy(bytes(raw.size()), raw.begin());
    T value;
    std::memcpy(&value, raw.data(), raw.size());
    return value;
  }
  int below(int limit) { return take<std::uint8_t>() % limit; }

 private:
  std::span<const std::byte> rest_;
};

/// A finding, unless `condition` holds.
inline void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "not so: %s\n", what);
  std::abort();
}

inline std::array<Fd, 2> socket_pair() {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "there are sockets");
  return {Fd{ends[0]}, Fd{ends[1]}};
}

/// Throwing Error is how a parser refuses. Any other exception is a finding.
void fuzz(Input& input);

}  // namespace tutti::detail

// NOLINTNEXTLINE(readability-identifier-naming, misc-definitions-in-headers): libFuzzer's name, once in each target
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tutti::detail::Input input{std::as_bytes(std::span{data, size})};
  try {
    tutti::detail::fuzz(input);
  } catch (const tutti::Error&) {  // NOLINT(bugprone-empty-catch)
  }
  return 0;
}
