#include "hardware.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "cabling.hpp"
#include "events.hpp"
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

Rate encode_rate(int gbps) {
  enum : std::uint8_t { kOneLane = 1, kFourLanes = 2 };
  enum : std::uint8_t { kLaneOf10 = 4, kLaneOf25 = 32, kLaneOf50 = 64 };
  switch (gbps) {
    case 25:
      return {kOneLane, kLaneOf25};
    case 40:
      return {kFourLanes, kLaneOf10};
    case 100:
      return {kFourLanes, kLaneOf25};
    case 200:
      return {kFourLanes, kLaneOf50};
    default:
      throw std::invalid_argument{sentence("softnic: a port has 25, 40, 100 or 200 Gb/s, not ", gbps)};
  }
}

Adapters make_adapters(const std::vector<softnic::Device>& devices) {
  if (devices.size() > kMaxDevices) throw std::invalid_argument{"softnic: too many devices"};
  Adapters made;
  for (const softnic::Device& device : devices) made.push_back(std::make_unique<Adapter>(device, made.size()));
  return made;
}

Adapter& adapter_named(const std::string& name) {
  if (Adapter* adapter = find_adapter(name)) return *adapter;
  throw std::invalid_argument{"softnic: there is no device " + name};
}

// Between uses, the process may have forked or changed SOFTNIC_FABRIC.
void attach_if_unused() {
  if (std::ranges::none_of(adapters(), [](const auto& adapter) { return adapter->contexts > 0; })) attach_fabric();
}

void change_cable(Adapter& adapter, bool plugged, softnic::Cut how) {
  attach_if_unused();
  adapter.cut = how;
  fabric().cable_pulled_by.at(adapter.index) = plugged ? 0 : self();
  quiesce();
}

bool share_engine(const Adapter& a, const Adapter& b) {
  return &a == &b || (a.spec.pcie_link >= 0 && a.spec.pcie_link == b.spec.pcie_link);
}

// The engines, and a proxy for each node.
std::size_t busy_threads() {
  std::set<std::string_view> nodes;
  std::size_t engines = 0;
  for (const auto& adapter : adapters()) {
    nodes.insert(adapter->node());
    engines +=
        adapter == *std::ranges::find_if(adapters(), [&](const auto& first) { return share_engine(*first, *adapter); });
  }
  return engines + nodes.size();
}

std::shared_ptr<Engine> engine_for(const Adapter& adapter) {
  for (const auto& other : adapters())
    if (other->engine && share_engine(*other, adapter)) return other->engine;
  return std::make_shared<Engine>(busy_threads());
}

}  // namespace

Adapter::Adapter(const softnic::Device& device, std::size_t position)
    : ibv_device{}, spec{device}, index{position}, rate{encode_rate(device.gbps)} {
  node_type = IBV_NODE_CA;
  transport_type = IBV_TRANSPORT_IB;
  (device.alias.empty() ? device.name : device.alias).copy(name, sizeof name - 1);
  device.sysfs.copy(ibdev_path, sizeof ibdev_path - 1);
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
  static auto* const installed = new Adapters{make_adapters(devices_from_environment())};
  return *installed;
}

Adapter* find_adapter(const std::string& name) {
  for (const auto& adapter : adapters())
    if (adapter->spec.name == name) return adapter.get();
  return nullptr;
}

int removal_error(const ibv_context* context) {
  return static_cast<const Context*>(context)->removals == adapter_of(context).removals ? 0 : errno = EIO;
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

void add_context(Adapter& adapter) {
  attach_if_unused();
  if (adapter.contexts++ == 0) adapter.engine = engine_for(adapter);
}

void remove_context(Adapter& adapter) {
  if (--adapter.contexts == 0) adapter.engine.reset();
}

}  // namespace nic

namespace softnic {

void install(const std::vector<Device>& devices) {
  const nic::Call call{"install"};
  if (const auto alive = live_objects(); !alive.empty()) throw std::logic_error{"softnic: " + alive.front()};
  nic::adapters() = nic::make_adapters(devices);
  nic::clear_ledger();
  nic::clear_events();
  set_chaos({});
  nic::attach_fabric();
  // A process that joins late must not undo the faults of the others.
  for (auto& puller : nic::fabric().cable_pulled_by)
    if (puller && (puller == nic::self() || !std::getenv("SOFTNIC_FABRIC") || nic::is_dead(puller))) puller = 0;
}

void set_cable(const std::string& device, bool plugged) {
  const nic::Call call{"set_cable"};
  nic::change_cable(nic::adapter_named(device), plugged, Cut::clean);
}

void set_on_bus(const std::string& device, bool present) {
  const nic::Call call{"set_on_bus"};
  nic::Adapter& adapter = nic::adapter_named(device);
  nic::change_cable(adapter, present, Cut::clean);
  adapter.spec.listed = present;
  if (present) return;
  ++adapter.removals;
  for (nic::QueuePairEntry& entry : nic::fabric().queue_pairs.entries)
    if (entry.number && entry.owner == nic::self() && entry.device == adapter.index) entry.state = IBV_QPS_ERR;
}

void cut_cable(const std::string& device, Cut how) {
  const nic::Call call{"cut_cable"};
  nic::change_cable(nic::adapter_named(device), false, how);
}

Traffic sent_by(const std::string& device) {
  const nic::Call call{"sent_by"};
  nic::quiesce();  // a write is counted just after it lands
  const nic::Odometer& sent = nic::adapter_named(device).sent;
  return {sent.writes, sent.bytes};
}

}  // namespace softnic
