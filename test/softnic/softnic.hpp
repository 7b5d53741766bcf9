// Controls the stand-in libibverbs: what hardware it shows, what goes wrong, and what it saw.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace softnic {

enum class LinkLayer { infiniband, ethernet };
enum class GidType { roce_v1, roce_v2 };

/// How a node passes on packets for another. `nic` takes only UDP source port 65535, which flow label 16383 gives.
enum class Forwarding { off, nic, kernel };

/// How a device breaks what tutti assumes of hardware. The first three concern writes of just 16 KiB, so that set-up
/// passes.
enum class Defect {
  none,
  torn_words,   // half of a write's first word lands late
  late_data,    // that word lands after the next two writes of its queue pair, as under relaxed ordering
  early_acks,   // it lands after the write's acknowledgement
  flipped_bits  // a write of 3, 5, 7... times 512 bytes has a wrong bit
};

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
  int pcie_link = -1;       // devices with the same one, unless negative, share an engine and its SOFTNIC_GBPS
  std::string sysfs{};      // ibv_device::ibdev_path
  int gbps = 100;           // 25, 40, 100 or 200; only reported
  double slowdown = 1;      // what this device sends takes that many times longer on the wire
  bool pins = true;         // else registering memory fails with ENOMEM, as under a low memlock limit
  bool inlines = true;      // else queue pairs are granted no inline data and refuse it, as with the USB4 driver
  bool only_v1 = false;     // every GID is reported as RoCE v1, as by a ConnectX-3, and carries what it did

  bool refuses_inline = false;   // asking for inline data fails
  bool ignores_timeout = false;  // it is Intel's, and its retries never run out
  int queue_depth = 1 << 15;
  int most_pairs = 4096;     // of queues, in this process
  int slow_resolutions = 0;  // so many of its first steps to RTR time out
  Defect defect = Defect::none;

  /// How verbs show it to this process: under `name`, under another, or not at all.
  std::string alias{};
  bool listed = true;

  /// What arrives here for an address on the segment of device `forwards_to` is passed on there. A path has at most
  /// one such hop, is RoCE, and needs the way back forwarded too.
  Forwarding forwarding = Forwarding::off;
  std::string forwards_to{};
  double forward_ns = 1700;              // what the hop adds to data and acknowledgements that arrive here
  std::size_t hairpin_bytes = 64 << 10;  // with `nic`: see drops()
};

/// Devices node<N>_hca<H> on one InfiniBand switch.
std::vector<Device> infiniband_switch(int nodes, int devices_each);

/// Devices node<N>_hca<H> with a RoCE switch for each rail H. Addresses are 10.H.0.N+1, in the usual table:
/// link-local v1 and v2 at 0 and 1, IPv4 v1 and v2 at 2 and 3.
std::vector<Device> roce_rails(int nodes, int rails);

/// DGX Sparks without a switch. Node N has, from position 4N: node<N>_rocep1s0f0, _rocep1s0f1, _roceP2p1s0f0 and
/// _roceP2p1s0f1, which are cages 0 and 1 on PCIe link 2N, then on 2N+1. Segment C joins cage 0 of node C to cage 1 of
/// the next. Addresses are 10.C.<link, 0 or 1>.N+1, in the usual table. Each device forwards to its link's other cage.
std::vector<Device> spark_ring(int nodes, Forwarding forwarding = Forwarding::off);

/// A ring without its last cable, whose four devices are down.
std::vector<Device> spark_chain(int nodes, Forwarding forwarding = Forwarding::off);

/// Replaces the hardware and clears faults, traffic, drops, events and violations. No verbs object may be alive.
void install(const std::vector<Device>& devices);

/// Pulls or plugs a device's cable. Writes that cross it fail when their retries run out.
void set_cable(const std::string& device, bool plugged);

/// Takes a device off the bus, with its cable, or brings it back. Its contexts, and all that they hold, stay dead:
/// calls on them fail with EIO, but for those that destroy. It holds for this process alone.
void set_on_bus(const std::string& device, bool present);

/// What becomes of writes that cross a pulled cable. Their sender's retries run out in any case.
/// - `acks_lost`: they land, once.
/// - `writes_linger`: they are read at once, and land in order 20 to 150 ms after their sender has given up or its
///   queue pair is gone, if its device is still open. Only resetting or destroying the receiving queue pair stops them.
/// Between processes every cut is clean.
enum class Cut { clean, acks_lost, writes_linger };

/// set_cable(device, true) mends it.
void cut_cable(const std::string& device, Cut how);

/// Chances, from 0 to 1, of delays and disorder that lose nothing.
struct Chaos {
  std::uint64_t seed = 0;
  double late_writes = 0;  // a write is held up to 2 ms, with those behind it on its queue pair, and is read only then
  double lost_writes = 0;  // a write is lost once, and sent again 1 ms later
  double late_acks = 0;    // a completion is up to 2 ms late; order within a queue pair holds
  double pauses = 0;       // a thread sleeps up to 5 ms in ibv_post_send, or in an ibv_poll_cq that finds something
  /// A write's aligned 8-byte words land in a random order, with a pause partway. It still ends before the next of its
  /// queue pair begins, and before its completion. Only within a process.
  double scrambled_writes = 0;
};

/// For this process, at any time. install() turns it off.
void set_chaos(const Chaos& chaos);

/// Makes the `nth` next call (from 1) of a verbs function, such as "ibv_reg_mr", fail with `error`.
void fail_call(const std::string& function, int nth, int error);

/// Forgets the failures that no call has met yet, and returns how many there were.
std::size_t cancel_failures();

/// Whether this thread is in one of the stand-in's set-up calls. It is not safe against exceptions, so a test that
/// makes allocations fail must spare these.
bool in_call();

struct Traffic {
  std::uint64_t writes = 0, bytes = 0;
};
/// What a device has delivered for this process.
Traffic sent_by(const std::string& device);

/// How many posts of this process took the unacknowledged bytes through a hairpin above its `hairpin_bytes`. Each such
/// write arrives 100 µs late, in order.
std::uint64_t drops();

/// A work request is acknowledged when ibv_poll_cq returns its completion, or a later one of its queue pair, with any
/// status. One whose queue pair is reset or destroyed before that never is.
struct Event {
  enum class Kind { post, acknowledged } kind = Kind::post;
  std::string device, peer_device;
  bool forwarded = false;
  std::uint32_t queue_pair = 0;
  std::size_t bytes = 0;
};

/// Turning it on clears the log, and install() turns it off. Only what is posted while it is on is logged.
void record_events(bool on);

/// This process's log, in the order in which things happened.
std::vector<Event> events();

/// A connected queue pair of this process, as its owner set it up.
struct QueuePairInfo {
  std::string device, peer_device;
  int gid_index = 0, mtu = 0;
  std::uint32_t flow_label = 0;
  int traffic_class = 0, service_level = 0, retries = 0;
  bool forwarded = false;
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
