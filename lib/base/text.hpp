#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::detail {

/// Text that travels as plain bytes. What does not fit is cut.
template <std::size_t Capacity>
class FixedText {
 public:
  FixedText() = default;
  explicit FixedText(std::string_view text) { text.copy(bytes_.data(), Capacity); }

  std::string_view view() const { return {bytes_.data(), strnlen(bytes_.data(), Capacity)}; }
  bool operator==(const FixedText&) const = default;

 private:
  std::array<char, Capacity> bytes_{};
};

/// Drops what shells, editors and env files leave around a value: white space, quotes and a byte order mark.
std::string_view trimmed(std::string_view text);

/// Whether two words are the same but for case, and `_` for `-`.
bool equal_words(std::string_view a, std::string_view b);

/// The trimmed items between `separators`, without the empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

}  // namespace tutti::detail
