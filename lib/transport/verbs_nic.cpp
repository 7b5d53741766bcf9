// Finding RDMA ports, opening them and choosing their GIDs.

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>
#include <utility>

#include "lib/transport/verbs.hpp"

namespace tutti::detail {
namespace {

/// Intel's RoCE driver (irdma) takes a queue pair's count of retries, and not its timeout.
constexpr std::uint32_t kIntel = 0x8086;

bool is_v1(const ibv_gid_entry& entry) { return entry.gid_type == IBV_GID_TYPE_ROCE_V1; }

/// Publishes the likeliest GIDs, by type and address. Indices differ between devices and move when a link flaps.
void list_gids(ibv_context* context, GidChoice choice, Port& port) {
  std::vector<Gid> gids;
  for (int index = 0; index < (port.ethernet ? port.gid_table_length : 1); ++index) {
    ibv_gid_entry entry{};
    const int code =
        verbs().query_gid_ex(context, port.number, static_cast<std::uint32_t>(index), &entry, 0, sizeof entry);
    if (code == ENODATA) continue;
    require_done(code, "ibv_query_gid_ex", port.name.view());
    Gid& gid = gids.emplace_back(Gid{.index = index, .pinned = index == choice.first_index, .is_v1 = is_v1(entry)});
    std::memcpy(gid.bytes.data(), &entry.gid, sizeof entry.gid);
    find_subnet(gid);
  }
  const bool takes_v1 = choice.roce_version == 0 ? std::ranges::all_of(gids, &Gid::is_v1) : choice.roce_version == 1;
  if (port.ethernet) std::erase_if(gids, [&](const Gid& gid) { return gid.is_v1 != takes_v1; });
  // The table also holds other containers' addresses. They may work, but must not crowd this one's out.
  std::ranges::stable_sort(gids, {},
                           [](const Gid& gid) { return std::tuple{!gid.pinned, !gid.is_own, gid.preference()}; });
  for (const Gid& gid : std::span{gids}.first(std::min(gids.size(), kMaxGids))) port.gids.push_back(gid);
}

/// Both codes are single bits, and neither is in order of size.
int gigabits(const ibv_port_attr& port) {
  constexpr std::array kLanes{1, 4, 8, 12, 2, 0, 0, 0, 0};
  constexpr std::array kLaneRates{2.5, 5.0, 10.0, 10.0, 14.0, 25.0, 50.0, 100.0, 0.0};
  return static_cast<int>(kLanes[std::countr_zero(port.active_width)] *
                          kLaneRates[std::countr_zero(port.active_speed)]);
}

void discover_port(ibv_device* device, const ibv_device_attr& abilities, std::uint8_t number, GidChoice choice,
                   NicList& found) {
  const std::string name =
      number == 1 ? verbs().get_device_name(device) : fmt::format("{}:{}", verbs().get_device_name(device), number);
  VerbsContext context = open_device(device);
  ibv_port_attr attributes{};
  require_done(verbs().query_port(context.get(), number, reinterpret_cast<_compat_ibv_port_attr*>(&attributes)),
               "ibv_query_port", name);
  Port port{.name = FixedText<64>{name},
            .pcie = find_pcie_place(verbs().get_device_name(device), device->ibdev_path),
            .gid_table_length = attributes.gid_tbl_len,
            .mtu = 128 << attributes.active_mtu,
            .gbps = gigabits(attributes),
            .most_pairs = abilities.max_qp,
            .lid = attributes.lid,
            .number = number,
            .up = attributes.state == IBV_PORT_ACTIVE,
            .ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET,
            .needs_gid = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0};
  list_gids(context.get(), choice, port);
  const VerbsNic::Limits limits{std::min(abilities.max_qp_wr, abilities.max_cqe), abilities.vendor_id == kIntel};
  auto nic = std::make_unique<VerbsNic>(std::move(context), port, limits);
  if (port.usable()) nic->open();  // a device that cannot is left out now, while its peers can still plan without it
  found.nics.push_back(std::move(nic));
}

void discover_device(ibv_device* device, const NameList& list, GidChoice choice, NicList& found) {
  const std::string_view name = verbs().get_device_name(device);
  if (device->transport_type != IBV_TRANSPORT_IB) fail("{} is neither RoCE nor InfiniBand", name);
  ibv_device_attr attributes{};
  require_done(verbs().query_device(open_device(device).get(), &attributes), "ibv_query_device", name);
  bool selected = false;
  for (int number = 1; std::cmp_less_equal(number, attributes.phys_port_cnt); ++number)
    if (list.place(name, number))
      discover_port(device, attributes, static_cast<std::uint8_t>(number), choice, found), selected = true;
  if (!selected && list.is_explicit()) fail("{} has no such port; expected 1 to {}", name, attributes.phys_port_cnt);
}

}  // namespace

NicList discover_nics(const NameList& list, GidChoice choice) {
  NicList found;
  try {
    verbs();
  } catch (const Error& error) {
    found.unavailable = error.what();
    return found;
  }

  for (const DeviceList present; ibv_device* device : present.devices()) {
    if (!list.may_select(found.names.emplace_back(verbs().get_device_name(device)))) continue;
    try {
      discover_device(device, list, choice, found);
    } catch (const Error& error) {
      // A device that nobody asked for must not stop a job that can do without it.
      if (list.is_explicit()) throw;
      found.problems.emplace_back(error.what());
    }
  }
  std::ranges::stable_sort(found.nics, {}, [&](const auto& nic) {
    const std::string_view name = nic->port().name.view();
    return std::pair{list.place(name.substr(0, name.find(':')), nic->port().number), nic->port().pcie.address};
  });
  return found;
}

VerbsContext open_device(ibv_device* device) {
  return VerbsContext{made(verbs().open_device(device), "ibv_open_device", verbs().get_device_name(device))};
}

OpenDevice::OpenDevice(VerbsContext opened, std::string_view port_name)
    : name(port_name),
      context(std::move(opened)),
      domain(made(verbs().alloc_pd(context.get()), "ibv_alloc_pd", name)) {}

VerbsNic::VerbsNic(VerbsContext context, const Port& port, Limits limits)
    : port_(port), limits_(limits), device_(std::make_shared<const OpenDevice>(std::move(context), port.name.view())) {}

int VerbsNic::index_now(const OpenDevice& device, const Gid& gid) const {
  const auto is_at = [&](int index) {
    ibv_gid_entry entry{};
    return verbs().query_gid_ex(device.context.get(), port_.number, static_cast<std::uint32_t>(index), &entry, 0,
                                sizeof entry) == 0 &&
           is_v1(entry) == gid.is_v1 && std::ranges::equal(entry.gid.raw, gid.bytes);
  };
  if (!port_.ethernet || is_at(gid.index)) return gid.index;
  for (int index = 0; index < port_.gid_table_length; ++index)
    if (is_at(index)) return index;
  return gid.index;
}

std::unique_ptr<NicConnection> VerbsNic::open() {
  const auto current = [&] {
    const std::scoped_lock lock{mutex_};
    return device_;
  };
  try {
    return make_verbs_connection(*this, current());
  } catch (const Error&) {
    const std::scoped_lock lock{mutex_};
    if (!has_left_bus()) throw;
    reopen();
  }
  return make_verbs_connection(*this, current());
}

}  // namespace tutti::detail
