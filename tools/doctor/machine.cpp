#include "tools/doctor/machine.hpp"

#include <fmt/ranges.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>

#include "lib/base/ranks.hpp"
#include "lib/communicator/plan.hpp"
#include "lib/network/cores.hpp"
#include "lib/runtime/runtime.hpp"
#include "lib/topology/nic_selection.hpp"
#include "lib/topology/streams.hpp"
#include "lib/transport/control_region.hpp"
#include "tools/harness/mock_engine.hpp"
#include "tutti/detail/protocol/layout.hpp"

namespace tutti::doctor {
namespace {

using namespace detail;

void check_port(const Port& port, int gid_index, Problems& problems) {
  const std::string_view name = port.name.view();
  const std::string interface = fmt::format("its interface (`rdma link show {}` names it)", name);
  if (!port.up) return;
  if (port.ethernet &&
      (port.gids.empty() || (port.gids[0].is_link_local() && !port.gids[0].is_ipv4() && !port.gids[0].pinned)))
    problems.push_back({port.gids.empty(),
                        port.gids.empty() ? port.problem() : fmt::format("{} has only a link-local address", name),
                        fmt::format("Give {} an IPv4 address in the subnet of the cable's other end.", interface)});
  if (port.ethernet && port.usable() && gid_index >= 0 && !port.gids[0].pinned)
    problems.push_back(
        {false, fmt::format("GID {} was asked for, but on {} that is no address of its RoCE version", gid_index, name),
         "Unset the GID index. It moves when a link flaps, and tutti finds it by itself."});
  if (port.ethernet && port.mtu < 4096)
    problems.push_back({false, fmt::format("{} has an RDMA MTU of {}, where 4096 is faster", name, port.mtu),
                        fmt::format("Set the MTU of {} to 9000, at both ends of the cable.", interface)});
  if (port.pcie.speed.total() < port.pcie.best_speed.total())
    problems.push_back({false,
                        fmt::format("the PCIe link of {} runs at {}, though the device can do {}", name,
                                    port.pcie.speed.text(), port.pcie.best_speed.text()),
                        "Power the machine off and on, or move the card to a faster slot."});
}

void check_selection(const Options& options, const NicList& selected, Machine& machine, Problems& problems) {
  for (const auto& nic : selected.nics) machine.ports.push_back(nic->port());
  for (const auto& nic : discover_nics(NameList{""}).nics) {
    const Port& port = nic->port();
    if (std::ranges::count(machine.ports, port.name, &Port::name) != 0) continue;
    machine.left_out.push_back(port);
    // Another function of a like device, as on a Spark, rather than another network's card.
    const auto buffer = [&](const Port& used) {
      return !used.pcie.address.unknown && used.pcie.address.domain != port.pcie.address.domain &&
             used.pcie.address.bus == port.pcie.address.bus;
    };
    const auto same_link = [&](const Port& used) { return used.pcie.shares_link(port.pcie); };
    if (port.usable() && std::ranges::any_of(machine.ports, buffer) && std::ranges::none_of(machine.ports, same_link))
      problems.push_back(
          {false,
           fmt::format("PCIe link {} is idle, since {} is not selected", port.pcie.link_name(), port.name.view()),
           fmt::format("Add it to {}, or unset that.", setting_of(options, "TUTTI_HCA", options.hca))});
  }
  if (std::ranges::any_of(machine.ports, &Port::usable)) return;
  if (!selected.unavailable.empty()) {
    problems.push_back({false, fmt::format("{}, so other machines are reached over TCP", selected.unavailable),
                        "If there is a NIC, install libibverbs and its drivers where tutti runs (Debian and Ubuntu: "
                        "ibverbs-providers), and use a tutti that was built with libibverbs's headers."});
  } else if (selected.problems.empty()) {
    problems.push_back({false, "there is no RDMA device, so other machines are reached over TCP",
                        "If there is a NIC, install rdma-core; in Docker, pass --device /dev/infiniband."});
  } else {
    problems.push_back({true, fmt::format("no RDMA port is usable: {}", fmt::join(selected.problems, ", ")),
                        "Plug in a cable, bring its interfaces up, and give them addresses."});
  }
}

/// Only a warning, since a privileged process is exempt. Registering the region decides.
void check_memlock(const Region& region, int ranks, Machine& machine, Problems& problems) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur != RLIM_INFINITY) machine.memlock_limit = limit.rlim_cur;
  machine.memlock_needed =
      (region.outbound().size() + region.inbound().size()) * std::ranges::count_if(machine.ports, &Port::usable);
  if (machine.memlock_needed > limit.rlim_cur)
    problems.push_back(
        {false,
         fmt::format("the memlock limit is {} KiB, and {} ranks need {} KiB unless the process is privileged",
                     limit.rlim_cur >> 10, ranks, machine.memlock_needed >> 10),
         "Run `ulimit -l unlimited`; in Docker, pass --ulimit memlock=-1."});
}

/// By default Linux answers for any of its addresses on any port, and a cage's two functions hear the same question.
void check_subnets(const Machine& machine, Problems& problems) {
  int arp_ignore = 0;
  std::ifstream{"/proc/sys/net/ipv4/conf/all/arp_ignore"} >> arp_ignore;
  for (const Port& a : machine.ports) {
    for (const Port& b : machine.ports) {
      if (&a >= &b || arp_ignore != 0 || !a.usable() || !b.usable() || !a.gids[0].is_ipv4() ||
          !a.gids[0].shares_subnet(b.gids[0]))
        continue;
      problems.push_back({false,
                          fmt::format("{} and {} share a subnet, so either may answer ARP for the other", a.name.view(),
                                      b.name.view()),
                          "Run `sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2`."});
      return;
    }
  }
}

void check_rdma(const Options& options, int ranks, Machine& machine, Problems& problems) {
  // As much as a first communicator takes, with the device API.
  std::vector<Node> nodes(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank) nodes[rank].remote = peers_of(rank, ranks);
  const StreamLayout layout{
      nodes, Routes{nodes, {}}, {.multicast_tiles = multicast_tiles({.size = ranks}, true), .packs = true}};
  const std::size_t others = control_share_offset(ranks) + windows_offset(ranks);
  const Region region{layout.outbound_bytes(0) + others, layout.inbound_bytes() + others + options.window_bytes};
  const NicList selected = select_nics(options, Log{options.rank, LogLevel::off});
  check_selection(options, selected, machine, problems);
  for (const Port& port : machine.ports) check_port(port, options.gid_index, problems);
  check_subnets(machine, problems);
  check_memlock(region, ranks, machine, problems);
  for (const auto& nic : selected.nics) {
    if (!nic->port().usable()) continue;
    const auto outbound = nic->register_memory(region.outbound(), Nic::Access::local);
    const auto inbound = nic->register_memory(region.inbound(), Nic::Access::remote);
  }
}

void check_gpu(const Options& options, Machine& machine) {
  const bool asked = options.device != Device::host();
  machine.gpu = "none";
  if (harness::count_gpus() == 0 && !asked) return;
  const Device device = asked ? options.device : harness::gpu_device(0);
  machine.gpu = "not usable";
  make_runtime(device, 0);
  machine.gpu = harness::gpu_name(device.index);
}

void check_cores(Machine& machine, Problems& problems) {
  const cpu_set_t cores = cpuset_cores();
  machine.cores = CPU_COUNT(&cores);
  if (machine.cores < 2)
    problems.push_back({false, "this process may use only one core, which the proxy would share with the engine",
                        "Allow it two or more; in Docker, widen --cpuset-cpus."});
}

}  // namespace

Machine examine_machine(const Options& options, int ranks, Problems& problems) {
  Machine machine;
  utsname system{};
  uname(&system);
  machine.host = system.nodename;
  const auto attempt = [&](auto check) {
    try {
      check();
    } catch (const Error& error) {
      problems.push_back({true, error.what(), ""});  // the library's messages bring their own cure
    }
  };
  attempt([&] {
    require_valid(options);
    check_rdma(options, ranks, machine, problems);
  });
  if (options.size == 1) attempt([&] { PeerMap::of(options); });
  attempt([&] { check_gpu(options, machine); });
  check_cores(machine, problems);
  return machine;
}

}  // namespace tutti::doctor
