#include "hardware.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "ledger.hpp"

namespace nic {
namespace {

using Adapters = std::vector<std::unique_ptr<Adapter>>;

Address parse_address(const std::string& text) {
  Address address{};
  const std::string ipv6 = text.find(':') == std::string::npos ? "::ffff:" + text : text;
  if (inet_pton(AF_INET6, ipv6.c_str(), address.data()) != 1)
    throw std::invalid_argument{"softnic: " + text + " is not an IP address"};
  return address;
}

Adapters make_adapters(const std::vector<softnic::Device>& devices) {
  if (devices.size() > kMaxDevices) throw std::invalid_argument{"softnic: too many devices"};
  Adapters made;
  for (const softnic::Device& device : devices) made.push_back(std::make_unique<Adapter>(device, made.size()));
  return made;
}

Adapter& adapter_named(const std::string& name) {
  for (const auto& adapter : adapters())
    if (adapter->spec.name == name) return *adapter;
  throw std::invalid_argument{"softnic: there is no device " + name};
}

// Between uses, the process may have forked or changed SOFTNIC_FABRIC.
void attach_if_unused() {
  if (std::ranges::none_of(adapters(), [](const auto& adapter) { return adapter->contexts > 0; })) attach_fabric();
}

// An engine for each device, and a proxy for each node. A device's name starts with its node's.
std::size_t busy_threads() {
  std::set<std::string> nodes;
  for (const auto& adapter : adapters()) nodes.insert(adapter->spec.name.substr(0, adapter->spec.name.find('_')));
  return adapters().size() + nodes.size();
}

}  // namespace

Adapter::Adapter(const softnic::Device& device, std::size_t position) : ibv_device{}, spec{device}, index{position} {
  node_type = IBV_NODE_CA;
  transport_type = IBV_TRANSPORT_IB;
  device.name.copy(name, sizeof name - 1);
  if (!is_ethernet()) {
    gids[0] = {address_of_lid(lid()), IBV_GID_TYPE_IB};
    return;
  }
  for (const softnic::Gid& gid : device.gids) {
    const bool v2 = gid.type == softnic::GidType::roce_v2;
    gids[gid.index] = {parse_address(gid.address), v2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1};
  }
}

// Never destroyed: engines outlive main() if a context is left open.
Adapters& adapters() {
  static auto* const installed = new Adapters{make_adapters(softnic::infiniband_switch(
      static_cast<int>(setting("SOFTNIC_NODES", 4)), static_cast<int>(setting("SOFTNIC_HCAS", 2))))};
  return *installed;
}

Address address_of_lid(std::uint16_t lid) {
  Address address{0xfe, 0x80};
  address[14] = lid >> 8;
  address[15] = lid & 0xff;
  return address;
}

bool is_ipv4(const Address& address) {
  constexpr std::array<std::uint8_t, 12> kPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(kPrefix.begin(), kPrefix.end(), address.begin());
}

const Adapter* neighbour(const Adapter& from, const Address& address) {
  for (const auto& adapter : adapters())
    for (const auto& [index, gid] : adapter->gids)
      if (adapter->spec.segment == from.spec.segment && gid.address == address) return adapter.get();
  return nullptr;
}

void add_context(Adapter& adapter) {
  attach_if_unused();
  if (adapter.contexts++ == 0) adapter.engine = std::make_unique<Engine>(adapter.sent, busy_threads());
}

void remove_context(Adapter& adapter) {
  if (--adapter.contexts == 0) adapter.engine.reset();
}

}  // namespace nic

namespace softnic {

std::vector<Device> infiniband_switch(int nodes, int devices_each) {
  std::vector<Device> devices;
  for (int node = 0; node < nodes; ++node)
    for (int hca = 0; hca < devices_each; ++hca) devices.push_back({nic::sentence("node", node, "_hca", hca)});
  return devices;
}

std::vector<Device> roce_rails(int nodes, int rails) {
  std::vector<Device> devices = infiniband_switch(nodes, rails);
  for (int at = 0; Device& device : devices) {
    const int host = at / rails + 1;
    device.segment = at++ % rails;
    device.link_layer = LinkLayer::ethernet;
    const std::string link_local = nic::sentence("fe80::", device.segment + 1, ':', host);
    const std::string ipv4 = nic::sentence("10.", device.segment, ".0.", host);
    device.gids = {{0, GidType::roce_v1, link_local},
                   {1, GidType::roce_v2, link_local},
                   {2, GidType::roce_v1, ipv4},
                   {3, GidType::roce_v2, ipv4}};
  }
  return devices;
}

void install(const std::vector<Device>& devices) {
  const nic::Call call{"install"};
  if (const auto alive = live_objects(); !alive.empty()) throw std::logic_error{"softnic: " + alive.front()};
  nic::adapters() = nic::make_adapters(devices);
  nic::clear_ledger();
  nic::attach_fabric();
  // A process that joins late must not undo the faults of the others.
  for (auto& puller : nic::fabric().cable_pulled_by)
    if (puller && (puller == nic::self() || !std::getenv("SOFTNIC_FABRIC") || nic::is_dead(puller))) puller = 0;
}

void set_cable(const std::string& device, bool plugged) {
  const nic::Call call{"set_cable"};
  nic::attach_if_unused();
  nic::fabric().cable_pulled_by.at(nic::adapter_named(device).index) = plugged ? 0 : nic::self();
  nic::quiesce();
}

Traffic sent_by(const std::string& device) {
  const nic::Call call{"sent_by"};
  nic::quiesce();  // a write is counted just after it lands
  const nic::Odometer& sent = nic::adapter_named(device).sent;
  return {sent.writes, sent.bytes};
}

}  // namespace softnic
