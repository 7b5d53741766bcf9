// What a listening rank says to those who call it during set-up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "lib/base/socket.hpp"

namespace tutti::detail {

/// For a step that needs no more than the network to answer.
inline constexpr Seconds kPromptly = 5s;

/// Goes ahead of every payload. Like Hello's, its layout never changes.
struct Frame {
  enum class Kind : std::uint32_t { data, failure, waiting };

  Kind kind;
  std::uint32_t bytes;
};
static_assert(sizeof(Frame) == 8);

/// A cause that came from the listening rank.
struct RemoteError : Error {
  using Error::Error;
};

/// Throws nothing: a rank that has gone is named when it is next read.
void tell(const Fd& socket, Frame::Kind kind, std::span<const std::byte> payload);
inline std::span<const std::byte> text_bytes(std::string_view text) { return std::as_bytes(std::span{text}); }

/// Reads one frame. Data must fill `out` exactly, a failure is thrown as a RemoteError, and if the sender is still
/// waiting, this returns for whom.
std::optional<std::string> hear(const Fd& socket, std::span<std::byte> out, Time deadline);

/// A peer's text, without the control characters by which it could forge a line of the log or drive a terminal.
std::string printable(std::string_view text);

}  // namespace tutti::detail
