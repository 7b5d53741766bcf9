#include "lib/options/values.hpp"

#include <algorithm>

#include "lib/base/error.hpp"
#include "lib/base/names.hpp"
#include "lib/base/number.hpp"
#include "lib/base/text.hpp"
#include "tutti/detail/protocol/limits.hpp"

namespace tutti::detail {
namespace {

bool take_prefix(std::string_view& text, char prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text = trimmed(text.substr(1));
  return found;
}

std::optional<int> parse_nccl_number(std::string_view text) {
  return equal_words(text.substr(0, 2), "0x") ? parse_number<int>(text.substr(2), 16) : parse_number<int>(text);
}

template <class Enum>
void require_named(std::string_view member, Enum value) {
  if (!is_named(value)) fail("{} is {}; expected {}", member, name_of(value), one_of<Enum>());
}

void require_list(const Options& options, std::string_view member, std::string_view text) {
  const std::string setting = setting_of(options, member, text);
  require_replaced(setting, text);
  try {
    NameList{text}.empty();
  } catch (const Error& error) {
    fail("{} is {:?}; {}", setting, text, error.what());
  }
}

void require_valid_fabric(const Options& options) {
  require_list(options, "hca", options.hca);
  require_list(options, "socket_ifname", options.socket_ifname);
  require_named("wave_mode", options.wave_mode);
  if (!(options.reconnect_timeout.count() >= 0))
    fail("reconnect_timeout is {} s; expected a positive time, or 0 for no limit", options.reconnect_timeout.count());
  if (options.gid_index < -1 || options.gid_index > 255)
    fail("gid_index is {}; expected 0 to 255, or -1 to let tutti choose", options.gid_index);
  if (options.traffic_class < 0 || options.traffic_class > 255)
    fail("traffic_class is {}; expected 0 to 255", options.traffic_class);
  if (options.opposite_paths != 0 && options.opposite_paths != 2 && options.opposite_paths != 4)
    fail("opposite_paths is {}; expected 2 or 4, or 0 to let tutti choose", options.opposite_paths);
  if (options.forward_window != 0 && options.forward_window < kLeastWindow)
    fail("forward_window is {}; expected at least {} bytes, or 0 for no limit", options.forward_window, kLeastWindow);
}

}  // namespace

bool parse_switch(std::string_view text) {
  if (const auto number = parse_nccl_number(text)) return *number != 0;
  for (const auto& [on, off] : {std::pair{"true", "false"}, {"yes", "no"}, {"on", "off"}})
    if (equal_words(text, on) || equal_words(text, off)) return equal_words(text, on);
  fail("expected 0 or 1");
}

int parse_byte(std::string_view text) {
  const int value = parse_nccl_number(text).value_or(-2);
  if (value < -1 || value > 255) fail("expected a whole number from 0 to 255");
  return value;
}

Address Address::parse(std::string_view text) {
  text = trimmed(text);
  if (text.starts_with("tcp://")) text.remove_prefix(6);
  const std::size_t colon = std::min(text.rfind(':'), text.size());
  std::string_view host = trimmed(text.substr(0, colon));
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const std::uint16_t port =
      parse_number<std::uint16_t>(trimmed(text.substr(std::min(colon + 1, text.size())))).value_or(0);
  if (host.empty() || port == 0 || (!bracketed && host.find(':') != std::string_view::npos))
    fail("expected host:port or [IPv6]:port, with a port from 1 to 65535");
  return {std::string{host}, port};
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

Device parse_device(std::string_view text) {
  const std::vector parts = split(text, ":");
  const auto platform = parts.empty() ? std::nullopt : parse_name<Device::Platform>(parts[0]);
  const int index = parts.size() == 2 ? parse_number<int>(parts[1]).value_or(-1) : 0;
  if (!platform || parts.size() > 2 || index < 0) fail("expected host, cuda, hip, or a GPU by index such as cuda:1");
  return {*platform, index};
}

std::string first_slurm_host(std::string_view list) {
  std::string host;
  bool in_range = false;
  bool past_first = false;
  for (const char letter : list) {
    if (letter == '[' || letter == ']') {
      in_range = letter == '[', past_first = false;
    } else if (in_range && (letter == ',' || letter == '-')) {
      past_first = true;
    } else if (letter == ',') {
      break;
    } else if (!past_first) {
      host += letter;
    }
  }
  return host;
}

NameList::NameList(std::string_view text) {
  text = trimmed(text);
  excludes_ = take_prefix(text, '^');
  const bool all_exact = take_prefix(text, '=');
  for (std::string_view item : split(text, ",; \t\r\n")) {
    if (excludes_) take_prefix(item, '^');
    const bool exact = take_prefix(item, '=') || all_exact;
    const std::string_view name = trimmed(item.substr(0, item.find(':')));
    const std::string_view rest = item.substr(std::min(item.find(':'), item.size()));
    const std::vector numbers = split(rest, ":");
    if (name.empty() || name.find_first_of("^=") != std::string_view::npos || numbers.size() > 3 ||
        !std::ranges::all_of(numbers, [](std::string_view each) { return parse_number<int>(each).has_value(); }))
      fail("expected names separated by commas, each with an optional :port, and ^ or = only at the start");
    const bool has_port = !numbers.empty() && !rest.starts_with("::") && numbers[0] != "-1";
    entries_.push_back({std::string{name}, exact, has_port ? parse_number<int>(numbers[0]) : std::nullopt});
  }
}

bool NameList::may_select(std::string_view name) const {
  const auto decides = [&](const Entry& entry) { return entry.matches(name) && !(excludes_ && entry.port); };
  return is_explicit() == std::ranges::any_of(entries_, decides);
}

std::optional<std::size_t> NameList::place(std::string_view name, int port) const {
  const auto match = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.matches(name) && entry.port.value_or(port) == port; });
  if (is_explicit() != (match != entries_.end())) return std::nullopt;
  return match - entries_.begin();
}

std::optional<std::string> NameList::stray(const std::vector<std::string>& names) const {
  for (const Entry& entry : entries_)
    if (!excludes_ && std::ranges::none_of(names, [&](const auto& name) { return entry.matches(name); }))
      return entry.name;
  return std::nullopt;
}

std::string setting_of(const Options& options, std::string_view member, std::string_view value) {
  for (const auto& [name, read] : options.environment.variables)
    if (read == value) return name;
  return std::string{member};
}

void require_replaced(std::string_view setting, std::string_view value) {
  if (value.find_first_of("<>{}$%") != std::string_view::npos)
    fail("{} is {:?}, which holds a placeholder; put the real value there, or leave it unset to let tutti choose",
         setting, value);
}

void require_timeout(std::chrono::duration<double> timeout) {
  if (!(timeout.count() >= 0))  // NOLINT(readability-simplify-boolean-expr): NaN is refused too
    fail("timeout is {} s; expected a positive time, or 0 for no limit", timeout.count());
}

void require_joinable(const Options& options) {
  if (options.size < 1 || options.size > kMaxRanks) fail("size is {}; expected 1 to {} ranks", options.size, kMaxRanks);
  require_timeout(options.timeout);
}

void require_valid(const Options& options) {
  if (!options.environment.fault.empty()) fail("{}", options.environment.fault);
  require_named("device.platform", options.device.platform);
  require_named("transport", options.transport);
  require_named("algorithm", options.algorithm);
  require_named("on_failure", options.on_failure);
  require_named("log", options.log);
  require_named("order", options.order);
  require_named("packing", options.packing);
  require_named("memory", options.memory);
  require_valid_fabric(options);
  if (options.algorithm == Algorithm::ring && options.order == Order::fixed)
    fail("algorithm is ring, which does not combine in rank order; expected order to be any (TUTTI_ORDER=any)");
  if (options.blocks < 0 || options.blocks > kMostBlocks)
    fail("blocks is {}; expected 1 to {}, or 0 to let tutti choose", options.blocks, kMostBlocks);
  if (options.window_bytes > std::size_t{2} << 30)
    fail("window_bytes (TUTTI_WINDOW_BYTES) is {}; expected at most 2 GiB", options.window_bytes);
}

}  // namespace tutti::detail
