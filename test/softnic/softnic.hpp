// Controls the stand-in libibverbs: what hardware it shows, what goes wrong, and what it saw.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace softnic {

enum class LinkLayer { infiniband, ethernet };
enum class GidType { roce_v1, roce_v2 };

struct Gid {
  int index = 0;  // tables may have holes
  GidType type = GidType::roce_v2;
  std::string address;  // IPv4 or IPv6
};

/// A device with one port.
struct Device {
  std::string name;
  LinkLayer link_layer = LinkLayer::infiniband;
  int segment = 0;  // a cable or a switch: devices reach each other if they share one
  bool active = true;
  int mtu = 4096;
  int wire_mtu = 4096;      // larger packets to or from this device vanish, as behind a misconfigured switch
  std::vector<Gid> gids{};  // Ethernet only
};

/// Devices node<N>_hca<H> on one InfiniBand switch.
std::vector<Device> infiniband_switch(int nodes, int devices_each);

/// Devices node<N>_hca<H> with a RoCE switch for each rail H. Addresses are 10.H.0.N+1, in the usual table:
/// link-local v1 and v2 at 0 and 1, IPv4 v1 and v2 at 2 and 3.
std::vector<Device> roce_rails(int nodes, int rails);

/// Replaces the hardware and clears faults, traffic and violations. No verbs object may be alive.
void install(const std::vector<Device>& devices);

/// Pulls or plugs a device's cable. Writes that cross it fail when their retries run out.
void set_cable(const std::string& device, bool plugged);

/// Makes the `nth` next call (from 1) of a verbs function, such as "ibv_reg_mr", fail with `error`.
void fail_call(const std::string& function, int nth, int error);

struct Traffic {
  std::uint64_t writes = 0, bytes = 0;
};
/// What a device has delivered for this process.
Traffic sent_by(const std::string& device);

/// A connected queue pair of this process, as its owner set it up.
struct QueuePairInfo {
  std::string device, peer_device;
  int gid_index = 0, mtu = 0;
};
std::vector<QueuePairInfo> queue_pairs();

/// A memory region of this process.
struct RegionInfo {
  const void* address = nullptr;
  std::size_t bytes = 0;
  unsigned access = 0;
};
std::vector<RegionInfo> regions();

/// Each misuse of verbs by this process, as a sentence.
std::vector<std::string> violations();

/// Each verbs object that this process has not yet released, as a sentence.
std::vector<std::string> live_objects();

}  // namespace softnic
#pragma GCC visibility pop
