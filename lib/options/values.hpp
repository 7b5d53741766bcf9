// Settings whose values have a syntax of their own. Parsers throw Error saying what they expected.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/error.hpp"
#include "lib/base/number.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

template <int Least, int Most>
int parse_integer(std::string_view text) {
  const auto value = parse_number<int>(text);
  if (!value || *value < Least || *value > Most) fail("expected a whole number from {} to {}", Least, Most);
  return *value;
}

/// 0 or any other number, as NCCL reads a switch; or true, false, yes, no, on or off.
bool parse_switch(std::string_view text);

/// 0 to 255, or -1 for the default as in NCCL. Traffic classes are often written in hexadecimal.
int parse_byte(std::string_view text);

/// "host:port" or "[IPv6]:port".
struct Address {
  static Address parse(std::string_view text);
  std::string text() const;

  std::string host;
  std::uint16_t port = 0;
};

/// "host", "cuda" or "cuda:1".
Device parse_device(std::string_view text);

/// The first host of a Slurm list such as "spark[03-05,09],other".
std::string first_slurm_host(std::string_view list);

/// A list of devices or interfaces as NCCL reads one: prefixes, each with an optional ":port:rail:plane", of which
/// only the port matters here. A leading `^` makes it a list to leave out, and then a leading `=` makes the names
/// exact.
class NameList {
 public:
  explicit NameList(std::string_view text);

  bool empty() const { return entries_.empty(); }
  /// Whether the list names what it selects.
  bool is_explicit() const { return !empty() && !excludes_; }
  /// Whether some port of `name` may be selected.
  bool may_select(std::string_view name) const;
  /// Where the list puts a name, for sorting; nothing if it is not selected.
  std::optional<std::size_t> place(std::string_view name, int port = 1) const;
  /// An entry of an explicit list that matches none of `names`.
  std::optional<std::string> stray(const std::vector<std::string>& names) const;

 private:
  struct Entry {
    std::string name;
    bool exact;
    std::optional<int> port;

    bool matches(std::string_view other) const { return exact ? other == name : other.starts_with(name); }
  };

  std::vector<Entry> entries_;
  bool excludes_ = false;
};

/// The variable from which a member's `value` was read, or else the member's own name.
std::string setting_of(const Options& options, std::string_view member, std::string_view value);

/// Throws Error if `value` still holds a template's placeholder, such as <MAP> or ${HCA}.
void require_replaced(std::string_view setting, std::string_view value);

/// The smallest `forward_window`: two packets.
inline constexpr std::size_t kLeastWindow = 8 << 10;

void require_timeout(std::chrono::duration<double> timeout);

/// Throws Error unless the size and timeout let this rank meet the others.
void require_joinable(const Options& options);

/// Throws Error if any other member is out of range or malformed, or `from_env` has left a fault.
void require_valid(const Options& options);

}  // namespace tutti::detail
