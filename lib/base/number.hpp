#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace tutti::detail {

/// The number that is the whole of `text`. An integer may have a `base`.
template <class T>
std::optional<T> parse_number(std::string_view text, auto... base) {
  if (text.starts_with('+')) text.remove_prefix(1);
  T value{};
  const char* const last = text.data() + text.size();
  const auto [end, error] =
      std::from_chars(text.data(), last, value, base...);  // NOLINT(bugprone-suspicious-stringview-data-usage)
  return error == std::errc{} && end == last ? std::optional{value} : std::nullopt;
}

}  // namespace tutti::detail
