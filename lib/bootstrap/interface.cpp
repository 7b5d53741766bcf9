#include "lib/bootstrap/interface.hpp"

#include <fmt/ranges.h>
#include <net/if_arp.h>

#include <algorithm>
#include <limits>
#include <set>

#include "lib/base/error.hpp"
#include "lib/base/system_file.hpp"
#include "lib/options/transports.hpp"
#include "lib/options/values.hpp"

namespace tutti::detail {
namespace {

/// On a ring the RDMA ports have addresses too, but only neighbours reach those.
std::string default_route_interface() {
  std::ifstream routes = open_if_there("/proc/net/route");
  for (std::string name, destination; routes >> name >> destination;) {
    if (destination == "00000000") return name;
    routes.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return {};
}

}  // namespace

bool is_wired(const Interface& interface) {
  const auto attribute = [&](std::string_view name) {
    return open_if_there(fmt::format("/sys/class/net/{}/{}", interface.name, name));
  };
  if (int type = 0; attribute("type") >> type && type != ARPHRD_ETHER && type != ARPHRD_INFINIBAND) return false;
  if (attribute("tun_flags")) return false;
  std::ifstream events = attribute("uevent");
  for (std::string line; events >> line;)
    if (line == "DEVTYPE=wlan" || line == "DEVTYPE=wwan" || line == "DEVTYPE=vxlan" || line == "DEVTYPE=geneve")
      return false;
  return true;
}

Endpoint choose_loopback(const Options& options) {
  return allows_family(options, AF_INET) ? Endpoint::loopback() : Endpoint::resolve("::1", 0).front();
}

std::vector<Interface> choose_interfaces(const Options& options, const std::optional<Endpoint>& last_resort) {
  const NameList named{options.socket_ifname};
  const NameList list = named.empty() ? NameList{"^docker,virbr,br-,veth"} : named;
  const std::string routed = default_route_interface();
  std::vector<Interface> interfaces = list_interfaces();
  std::erase_if(interfaces, [&](const Interface& each) { return !allows_family(options, each.address.family()); });
  std::vector<std::string> names;  // in the system's order
  for (const Interface& each : interfaces)
    if (std::ranges::count(names, each.name) == 0) names.push_back(each.name);
  std::ranges::stable_sort(
      interfaces, {}, [&](const Interface& each) { return std::pair{list.place(each.name), each.name != routed}; });
  std::erase_if(interfaces, [&](const Interface& each) {
    return !list.place(each.name) || (!list.is_explicit() && each.address.is_loopback());
  });
  // One address each, so that a rank that is given one interface listens on no other.
  std::set<std::string> seen;
  std::erase_if(interfaces,
                [&](const Interface& each) { return list.is_explicit() && !seen.insert(each.name).second; });
  if (!interfaces.empty()) return interfaces;
  if (last_resort && !list.is_explicit()) return {Interface::alone(*last_resort)};
  const int family = options.environment.socket_family;
  fail("{} {:?} selects no running interface{}; this machine has {}",
       setting_of(options, "socket_ifname", options.socket_ifname), options.socket_ifname,
       family ? fmt::format(" with the IPv{} address that NCCL_SOCKET_FAMILY asks for", family == AF_INET ? 4 : 6) : "",
       names.empty() ? "none" : fmt::to_string(fmt::join(names, ", ")));
}

}  // namespace tutti::detail
