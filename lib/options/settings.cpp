#include "lib/options/settings.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "lib/base/names.hpp"
#include "lib/options/environment.hpp"
#include "tutti/detail/protocol/limits.hpp"
#include "tutti/detail/protocol/report.hpp"

namespace tutti::detail {
namespace {

template <class Enum>
Enum parse_word(std::string_view text) {
  const auto value = parse_name<Enum>(text);
  if (!value) fail("expected {}", one_of<Enum>());
  return *value;
}

/// People also write it as a switch.
Packing parse_packing(std::string_view text) try {
  return parse_switch(text) ? Packing::on : Packing::off;
} catch (const Error&) {
  return parse_word<Packing>(text);
}

std::chrono::duration<double> parse_seconds(std::string_view text) {
  const double value = parse_number<double>(trimmed(text.substr(0, text.size() - text.ends_with('s')))).value_or(-1);
  if (value >= 0) return std::chrono::duration<double>{value};
  fail("expected seconds, such as 600 or 0.5, or 0 for no limit");
}

int parse_path_count(std::string_view text) {
  const int value = parse_number<int>(text).value_or(-1);
  if (value != 0 && value != 2 && value != 4) fail("expected 2 or 4");
  return value;
}

int parse_traffic_class(std::string_view text) { return std::max(parse_byte(text), 0); }

template <std::size_t Least = 0>
std::size_t parse_size(std::string_view text) {
  constexpr std::pair<std::string_view, int> kUnits[] = {{"", 0},     {"B", 0},   {"K", 10},  {"KB", 10},
                                                         {"KiB", 10}, {"M", 20},  {"MB", 20}, {"MiB", 20},
                                                         {"G", 30},   {"GB", 30}, {"GiB", 30}};
  const std::size_t digits = std::min(text.find_first_not_of("+0123456789"), text.size());
  const auto count = parse_number<std::uint64_t>(text.substr(0, digits));
  for (const auto& [unit, shift] : kUnits)
    if (count && *count <= kMaxCallBytes >> shift && equal_words(trimmed(text.substr(digits)), unit) &&
        (*count == 0 || *count << shift >= Least))
      return *count << shift;
  fail("expected bytes, such as 131072 or 128K{}, or 0 for none", Least ? fmt::format(", at least {}", Least) : "");
}

/// Other libraries bound a wait by counting polls.
void warn_of_spin_limit(Options& options, const Variable& variable) {
  options.environment.warnings.push_back(
      fmt::format("{} is ignored: a late peer is waited for by the clock, for TUTTI_TIMEOUT seconds (now {})",
                  variable.name, options.timeout.count()));
}

/// NVIDIA's driver reads it, and then lets the writes of a queue pair land in any order.
void refuse_relaxed_packets(Options& /*options*/, const Variable& /*variable*/) {
  fail("a signal could then land before its data; unset it");
}

constexpr auto kByNode = Setting::Reporter::constructor;

constexpr Setting kSettings[] = {
    {"TUTTI_DEVICE", "device", set_parsed<&Options::device, parse_device>},
    {"TUTTI_TRANSPORT", "transport", set_parsed<&Options::transport, parse_word<Transport>>},
    {"TUTTI_TIMEOUT", "timeout", set_parsed<&Options::timeout, parse_seconds>},
    {"TUTTI_RECONNECT_TIMEOUT", "reconnect_timeout", set_parsed<&Options::reconnect_timeout, parse_seconds>},
    {"TUTTI_ON_FAILURE", "on_failure", set_parsed<&Options::on_failure, parse_word<OnFailure>>},
    {"TUTTI_LOG", "log", set_parsed<&Options::log, parse_word<LogLevel>>},
    {"TUTTI_ALGORITHM", "algorithm", set_parsed<&Options::algorithm, parse_word<Algorithm>>},
    {"TUTTI_BLOCKS", "blocks", set_parsed<&Options::blocks, parse_integer<0, kMostBlocks>>},
    {"TUTTI_ORDER", "order", set_parsed<&Options::order, parse_word<Order>>},
    {"TUTTI_PACKING", "packing", set_parsed<&Options::packing, parse_packing>},
    {"TUTTI_WINDOW_BYTES", "window_bytes", set_parsed<&Options::window_bytes, parse_size<>>},
    {"TUTTI_MEMORY", "memory", set_parsed<&Options::memory, parse_word<Memory>>},
    {"TUTTI_COPY_THRESHOLD", "copy_threshold", set_parsed<&Options::copy_threshold, parse_size<>>},
    {"TUTTI_THUNK", "thunk", set_text<&Options::thunk>},
    {"TUTTI_GRAPH_MIXING", "graph_mixing", set_parsed<&Options::graph_mixing, parse_switch>},

    {"TUTTI_HCA", "hca", set_text<&Options::hca>, kByNode},
    {"B12X_ROCE_HCA", "hca", set_text<&Options::hca>, kByNode},
    {"TUTTI_SOCKET_IFNAME", "socket_ifname", set_text<&Options::socket_ifname>, kByNode},
    {"TUTTI_PROXY_CORES", "proxy_cores", set_text<&Options::proxy_cores>, kByNode},
    {"TUTTI_PEER_HCA_MAP", "peer_hca_map", set_text<&Options::peer_hca_map>, kByNode},
    {"TUTTI_PEER_HCA_MAPS", "peer_hca_map", set_text<&Options::peer_hca_maps>, kByNode},
    {"B12X_ROCE_PEER_HCA_MAP", "peer_hca_map", set_text<&Options::peer_hca_map>, kByNode},
    {"B12X_ROCE_PEER_HCA_MAPS", "peer_hca_map", set_text<&Options::peer_hca_maps>, kByNode},
    {"TUTTI_GID_INDEX", "gid_index", set_parsed<&Options::gid_index, parse_byte>, kByNode},
    {"B12X_ROCE_GID_INDEX", "gid_index", set_parsed<&Options::gid_index, parse_byte>, kByNode},
    {"TUTTI_TRAFFIC_CLASS", "traffic_class", set_parsed<&Options::traffic_class, parse_traffic_class>, kByNode},
    {"B12X_ROCE_TRAFFIC_CLASS", "traffic_class", set_parsed<&Options::traffic_class, parse_traffic_class>, kByNode},
    {"TUTTI_OPPOSITE_PATHS", "opposite_paths", set_parsed<&Options::opposite_paths, parse_path_count>, kByNode},
    {"B12X_ROCE_OPPOSITE_PATHS", "opposite_paths", set_parsed<&Options::opposite_paths, parse_path_count>, kByNode},
    {"TUTTI_FORWARD_WINDOW", "forward_window", set_parsed<&Options::forward_window, parse_size<kLeastWindow>>, kByNode},
    {"TUTTI_WAVE_MODE", "wave_mode", set_parsed<&Options::wave_mode, parse_word<WaveMode>>, kByNode},
    {"B12X_ROCE_WAVE_MODE", "wave_mode", set_parsed<&Options::wave_mode, parse_word<WaveMode>>, kByNode},
    {"TUTTI_WAVE_THRESHOLD", "wave_threshold", set_parsed<&Options::wave_threshold, parse_size<>>, kByNode},
    {"B12X_ROCE_TWO_WAVE_THRESHOLD_BYTES", "wave_threshold", set_parsed<&Options::wave_threshold, parse_size<>>,
     kByNode},
    {"B12X_ROCE_SPIN_LIMIT", "spin_limit", warn_of_spin_limit},
    {"MLX5_RELAXED_PACKET_ORDERING_ON", {}, refuse_relaxed_packets, kByNode},
};

void apply(const Setting& setting, Options& options, const Variable& variable) {
  try {
    setting.apply(options, variable);
  } catch (const Error& error) {
    if (setting.reporter == kByNode) require_replaced(variable.name, variable.value);
    fail("{}; {}", variable.text(), error.what());
  }
}

/// The token is no Setting, since messages quote those and a trailing comma may be part of it.
void set_token(Options& options, std::string_view token) {
  options.token = trimmed(token);
  options.environment.decided.emplace("token");
}

}  // namespace

void read_settings(Options& options, bool is_drop_in) {
  Environment& environment = options.environment;
  const Variables variables;
  environment.warnings = variables.warnings();
  environment.drop_in = is_drop_in;
  for (const std::span table : {std::span<const Setting>{kSettings}, nccl_settings()}) {
    for (const Setting& setting : table) {
      const auto variable = setting.apply ? variables.find(setting.variable) : std::nullopt;
      if (!variable || environment.decided.contains(setting.subject)) continue;
      if (!setting.subject.empty()) environment.decided.emplace(setting.subject);
      try {
        apply(setting, options, *variable);
      } catch (const Error& error) {
        if (setting.reporter == Setting::Reporter::from_env) throw;
        if (environment.fault.empty() && (setting.reporter == kByNode || is_drop_in)) environment.fault = error.what();
      }
    }
  }
  if (const char* token = std::getenv("TUTTI_TOKEN"); token && !environment.decided.contains("token"))
    set_token(options, token);
}

void set_option(Options& options, std::string_view name, std::string_view value) {
  constexpr std::string_view kPrefix = "TUTTI_";
  name = trimmed(name);
  if (equal_words(name, "token")) return set_token(options, value);
  std::vector<std::string> known{"token"};
  for (const Setting& setting : kSettings) {
    if (!std::string_view{setting.variable}.starts_with(kPrefix)) continue;
    std::string& member = known.emplace_back(setting.variable + kPrefix.size());
    std::ranges::transform(member, member.begin(), [](unsigned char letter) { return std::tolower(letter); });
    if (!equal_words(name, member)) continue;
    apply(setting, options, {member, std::string{bare_value(value)}});
    options.environment.variables.erase(member);  // it is no variable, and messages name the member anyway
    options.environment.decided.emplace(setting.subject);
    return;
  }
  std::ranges::sort(known);
  fail("there is no option {:?}; expected one of {}", name, fmt::join(known, ", "));
}

}  // namespace tutti::detail
