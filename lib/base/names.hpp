// The words for enumerators, the same in settings, flags, logs and errors.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "lib/base/text.hpp"
#include "tutti/dtype.hpp"
#include "tutti/options.hpp"
#include "tutti/paths.hpp"
#include "tutti/resources.hpp"

namespace tutti::detail {

template <class... Words>
constexpr std::array<std::string_view, sizeof...(Words)> words(Words... each) {
  return {each...};
}

constexpr auto names(DType) {
  return words("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64");
}
constexpr auto names(Op) { return words("sum", "prod", "min", "max", "avg"); }
constexpr auto names(Device::Platform) { return words("host", "cuda", "hip"); }
constexpr auto names(Transport) { return words("auto", "shm", "verbs", "tcp"); }
constexpr auto names(Memory) { return words("host", "device"); }
constexpr auto names(Algorithm) { return words("auto", "one-shot", "two-shot", "ring"); }
constexpr auto names(Order) { return words("fixed", "any"); }
constexpr auto names(Packing) { return words("auto", "on", "off"); }
constexpr auto names(WaveMode) { return words("two", "opposite_first", "mixed2", "strict3", "balanced32"); }
constexpr auto names(PathKind) { return words("shm", "direct", "forwarded", "relayed", "tcp"); }
constexpr auto names(OnFailure) { return words("report", "exit", "exit-in-call"); }
constexpr auto names(Reach) { return words("full", "rail"); }
constexpr auto names(LogLevel) { return words("off", "error", "warn", "info"); }

template <class Enum>
constexpr bool is_named(Enum value) {
  return static_cast<std::size_t>(value) < names(value).size();
}

/// An enumerator's word; for a stray value, its number.
template <class Enum>
std::string name_of(Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return is_named(value) ? std::string{names(value)[index]} : std::to_string(index);
}

template <class Enum>
std::string one_of() {
  return fmt::format("one of {}", fmt::join(names(Enum{}), ", "));
}

/// The enumerator for a word in any case, with `_` for `-`.
template <class Enum>
std::optional<Enum> parse_name(std::string_view word) {
  const auto all = names(Enum{});
  for (std::size_t index = 0; index < all.size(); ++index)
    if (equal_words(word, all[index])) return static_cast<Enum>(index);
  return std::nullopt;
}

constexpr std::size_t size_of(DType dtype) {
  return std::array<std::size_t, 14>{1, 1, 2, 2, 4, 4, 8, 8, 1, 1, 2, 2, 4, 8}[static_cast<std::size_t>(dtype)];
}

}  // namespace tutti::detail
