#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/detail/platform/qualifiers.hpp"

namespace tutti {

/// Where a rank's buffers live and its collectives run.
struct Device {
  enum class Platform : std::uint8_t { host, cuda, hip };

  static constexpr Device host() { return {}; }
  static constexpr Device cuda(int index) { return {Platform::cuda, index}; }
  static constexpr Device hip(int index) { return {Platform::hip, index}; }

  friend bool operator==(const Device&, const Device&) = default;

  Platform platform = Platform::host;
  int index = 0;
};

enum class Transport : std::uint8_t { automatic, shm, verbs, tcp };
enum class Memory : std::uint8_t { host, device };
enum class Algorithm : std::uint8_t { automatic, one_shot, two_shot, ring };
enum class Order : std::uint8_t { fixed, any };
enum class Packing : std::uint8_t { automatic, on, off };
enum class WaveMode : std::uint8_t { two, opposite_first, mixed2, strict3, balanced32 };
enum class OnFailure : std::uint8_t { report, exit, exit_in_call };
enum class LogLevel : std::uint8_t { off, error, warn, info };

namespace detail {
/// What `from_env` leaves for the constructor, which can tell all ranks.
struct Environment {
  std::map<std::string, std::string> variables;  // those that were read, so that messages can name them
  std::set<std::string, std::less<>> decided;    // the settings that have been given, by name or by a variable
  std::string fault;
  std::vector<std::string> warnings;
  bool drop_in = false;
  std::string job;  // the launcher's name for it, if it has one

  // What NCCL's settings ask for, where Options has no member. Each string quotes the setting, or is empty.
  std::string network;
  bool network_is_rdma = false;
  std::string rdma_disabled;
  bool shm_disabled = false;
  bool ignores_affinity = false;
  int ib_timeout = 20, ib_retries = 7;  // NCCL's defaults
  int roce_version = 0;                 // 1 or 2, or 0 for the later one that a port has
  int service_level = 0;
  int socket_family = 0;  // AF_INET or AF_INET6, or 0 for either
};
}  // namespace detail

/// How to make a Communicator. docs/settings.md gives each member's variable and values.
struct Options {  // NOLINT(clang-analyzer-optin.performance.Padding): programs rely on the members' order
  /// Takes the rank, size and address from `tutti run`, torchrun, mpirun or Slurm, and the rest from `TUTTI_*`.
  /// Throws Error if a value is malformed, or for a setting of the fabric leaves that to the constructor.
  TUTTI_API static Options from_env();

  int rank = 0;
  int size = 1;
  /// "host:port", where rank 0 listens and the others find it. Needless with one rank or with `allgather`.
  std::string address{};
  /// The engine's own all-gather, used instead of `address` and only during construction: `bytes` from each rank's
  /// `in`, to every rank's `out`, in rank order.
  std::function<void(const void* in, void* out, std::size_t bytes)> allgather{};

  Device device{};
  /// A named transport is used for every peer, or set-up fails.
  Transport transport = Transport::automatic;
  /// The RDMA devices to use, in NCCL_IB_HCA's form. Empty means all.
  std::string hca{};
  /// The interface for TCP connections, in NCCL_SOCKET_IFNAME's form. Empty means the one that reaches `address`.
  std::string socket_ifname{};

  /// How long a late peer is waited for, in set-up and in a call. Zero means for ever.
  std::chrono::duration<double> timeout{600};
  /// `exit` ends the process at a failure, before the failed call's output can be used. `exit_in_call` does so only
  /// once the failure holds up a call, so a rank that has made its last one is left in peace.
  OnFailure on_failure = OnFailure::report;
  LogLevel log = LogLevel::warn;

  /// Overrides for measuring. They change the time of a call, never its result.
  Algorithm algorithm = Algorithm::automatic;
  int blocks = 0;

  /// `any` lets a large all-reduce combine ranks in the order of the cabling. All ranks still get the same bits.
  Order order = Order::fixed;

  // The fabric. tutti finds all of this by itself; docs/cabling.md says when to step in.

  /// This rank's paths, such as "1=0/2,2=0/3,3=1/3": for each peer, the index of each path's local device.
  std::string peer_hca_map{};
  /// Every rank's, separated by `;`. Used if `peer_hca_map` is empty.
  std::string peer_hca_maps{};
  /// The GID to try first on every device. -1 chooses by address.
  int gid_index = -1;
  /// The DSCP and ECN byte of RDMA packets.
  int traffic_class = 0;
  /// Forwarded paths to a peer: 2 or 4. 0 takes the map's, or 4 for `balanced32`, or 2.
  int opposite_paths = 0;
  /// The most unacknowledged bytes on a forwarded path. 0 means no limit.
  std::size_t forward_window = 32 << 10;
  /// How calls of at least `wave_threshold` bytes keep direct and forwarded traffic apart. A threshold of 0 means
  /// never.
  WaveMode wave_mode = WaveMode::two;
  std::size_t wave_threshold = 128 << 10;

  /// A secret that all ranks share. With one, nobody else can join. It never crosses the wire.
  std::string token{};
  /// Takes each line of the log instead of standard error. It runs on any thread.
  std::function<void(LogLevel level, std::string_view line)> logger{};
  /// The cores that the proxy may run on, such as "5" or "5-9,15". Empty means the fastest that the process may use.
  std::string proxy_cores{};

  /// Room for the device API's windows, at most 2 GiB. It is pinned at the first use of that API.
  std::size_t window_bytes = 4 << 20;
  /// Where streams and device windows lie if all ranks are on GPUs of one machine that can map each other's memory.
  Memory memory = Memory::device;
  /// The smallest put of the device API that a copy engine takes to a mapped peer, for up to 8 ranks. 0 means none.
  std::size_t copy_threshold = 0;

  /// Orders each launch of a graph among the communicator's other calls, as NCCL does. Without it the engine must.
  bool graph_mixing = true;

  /// How long the paths to a peer that is out of reach are tried again before it counts as lost. Zero means for ever.
  std::chrono::duration<double> reconnect_timeout{30};

  /// Sends bf16 and f32 in fewer bytes, and changes no bit. `automatic` does so at the sizes where set-up finds it
  /// faster.
  Packing packing = Packing::automatic;

  /// The library through which SDMA queues are made. Empty means `libhsakmt.so.1` on AMD GPUs, and none elsewhere.
  std::string thunk{};

  detail::Environment environment{};
};

}  // namespace tutti
