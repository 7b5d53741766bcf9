#include "lib/bootstrap/frame.hpp"

#include <algorithm>

#include "lib/base/error.hpp"

namespace tutti::detail {
namespace {

constexpr std::uint32_t kLongestText = 4096;

}  // namespace

void tell(const Fd& socket, Frame::Kind kind, std::span<const std::byte> payload) {
  const Frame frame{kind, static_cast<std::uint32_t>(payload.size())};
  try {
    write_all(socket, bytes_of(frame), deadline_after(kPromptly));
    write_all(socket, payload, deadline_after(kPromptly));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next read fails too
  }
}

std::optional<std::string> hear(const Fd& socket, std::span<std::byte> out, Time deadline) {
  using enum Frame::Kind;
  Frame frame{};
  read_all(socket, writable_bytes_of(frame), deadline);
  if (frame.kind == data && frame.bytes == out.size()) {
    read_all(socket, out, deadline);
    return std::nullopt;
  }
  if ((frame.kind != failure && frame.kind != waiting) || frame.bytes > kLongestText)
    fail("what answers there is not tutti. Choose another port with TUTTI_PORT");
  std::string text(frame.bytes, '\0');
  read_all(socket, std::as_writable_bytes(std::span{text}), deadline);
  if (frame.kind == failure) throw RemoteError(printable(text));
  return printable(text);
}

std::string printable(std::string_view text) {
  std::string clean{text};
  std::ranges::replace_if(clean, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, '?');
  return clean;
}

}  // namespace tutti::detail
