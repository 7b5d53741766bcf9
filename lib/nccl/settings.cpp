#include "lib/nccl/settings.hpp"

#include "lib/base/text.hpp"
#include "lib/nccl/debug_file.hpp"
#include "lib/nccl/result.hpp"
#include "lib/options/environment.hpp"
#include "lib/options/transports.hpp"
#include "lib/options/values.hpp"
#include "lib/options/variables.hpp"

namespace tutti::detail::nccl {

Options settings() {
  const Options defaults{.device = Device::cuda(0), .timeout = {}, .on_failure = OnFailure::exit, .window_bytes = 0};
  Options options = read_options(defaults, {.place = true, .address = true, .drop_in = true});
  // NCCL's callers often never close, so the end of a peer is a failure only to a call that needs it.
  if (options.on_failure == OnFailure::exit) options.on_failure = OnFailure::exit_in_call;
  // NCCL too leaves the file alone unless a level is set.
  const auto file = options.environment.decided.contains("log") ? Variables{}.find("NCCL_DEBUG_FILE") : std::nullopt;
  try {
    if (file && options.log != LogLevel::off) options.logger = file->parse(log_to_file);
  } catch (const Error& error) {
    options.environment.warnings.emplace_back(error.what());
  }
  return options;
}

Config::Config(const ncclConfig_t* config) {
  if (config) {
    const ncclConfig_t known = read_struct(*config, "NCCL_CONFIG_INITIALIZER");
    blocking_ = known.blocking != 0;
    if (known.netName) network_ = trimmed(known.netName);
    // Before 2.26 the struct ends with padding there.
    if (known.head.version >= 22600 && known.trafficClass >= 0) traffic_class_ = known.trafficClass;
  }
  if (const auto variable = Variables{}.find("NCCL_COMM_BLOCKING")) blocking_ = variable->parse(parse_switch);
}

void Config::apply_to(Options& options) const {
  Environment& environment = options.environment;
  if (traffic_class_ && !environment.decided.contains("traffic_class")) options.traffic_class = *traffic_class_;
  if (network_.empty() || environment.decided.contains("network")) return;
  const Variable member{"the config's netName", network_};
  try {
    member.parse([&](std::string_view name) { choose_network(options, name, member.text()); });
  } catch (const Error& error) {
    environment.fault = error.what();
  }
}

}  // namespace tutti::detail::nccl
