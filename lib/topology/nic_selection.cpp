#include "lib/topology/nic_selection.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "lib/base/error.hpp"
#include "lib/options/peer_map.hpp"
#include "lib/options/transports.hpp"

namespace tutti::detail {
namespace {

void require_known(const NameList& list, const NicList& found, const Options& options, const Log& log) {
  const std::string setting = setting_of(options, "hca", options.hca);
  const auto stray = list.stray(found.names);
  if (!stray) return;
  std::string present =
      found.names.empty() ? "this machine has none" : fmt::format("this machine has {}", fmt::join(found.names, ", "));
  if (!found.unavailable.empty()) present = found.unavailable;
  // NCCL passes over such names, and people share one list between unlike machines.
  if (!has_nccls_devices(options) || (found.nics.empty() && !found.names.empty()))
    fail("RDMA device {:?} is unknown; {}{}", *stray, present,
         setting == "hca" ? "" : fmt::format(". Correct {}, or unset it", setting));
  log.info("NCCL_IB_HCA names {:?}, but {}", *stray, present);
}

}  // namespace

NicList select_nics(const Options& options, const Log& log) {
  const NameList list{options.hca};
  const std::string setting = setting_of(options, "hca", options.hca);
  NicList found = discover_nics(list, {options.gid_index, options.environment.roce_version});
  require_known(list, found, options, log);

  auto& nics = found.nics;
  for (const auto& nic : nics) {
    const Port& port = nic->port();
    if (!port.usable()) found.problems.push_back(port.problem());
    if (port.ethernet && options.gid_index >= port.gid_table_length)
      fail("the GID index is {}, but the table of {} ends at {}; leave it unset to choose by address",
           options.gid_index, port.name.view(), port.gid_table_length - 1);
  }
  // Most machines have ports with no cable, so only one that was asked for is worth a warning.
  for (const std::string& problem : found.problems)
    list.is_explicit() ? log.warn("{}, and is unused", problem) : log.info("{}, and is unused", problem);

  // Unusable ports keep their places where there is room, so that a pulled cable does not shift a map's indices.
  if (nics.size() > kMaxPorts) std::erase_if(nics, [](const auto& nic) { return !nic->port().usable(); });
  if (nics.size() > kMaxPorts) {
    if (list.is_explicit() && !has_nccls_devices(options))
      fail("{} {:?} selects {} active RDMA ports; expected at most {}", setting, options.hca, nics.size(), kMaxPorts);
    log.info("using the first {} of {} RDMA ports; TUTTI_HCA selects others", kMaxPorts, nics.size());
    nics.resize(kMaxPorts);
  }
  return found;
}

std::string explain_absence(const NicList& found, const Options& options) {
  if (!found.unavailable.empty()) return found.unavailable;
  if (found.names.empty()) return "the system lists none (a container needs --device /dev/infiniband)";
  return fmt::format("{} {:?} selects none of {}", setting_of(options, "hca", options.hca), options.hca,
                     fmt::join(found.names, ", "));
}

}  // namespace tutti::detail
