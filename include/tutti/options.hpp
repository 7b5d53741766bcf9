#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "tutti/platform/qualifiers.hpp"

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
enum class Algorithm : std::uint8_t { automatic, one_shot, two_shot };
enum class OnFailure : std::uint8_t { report, exit };
enum class LogLevel : std::uint8_t { off, error, warn, info };

/// How to make a Communicator. docs/settings.md gives each member's variable and values.
struct Options {
  /// Takes the rank, size and address from `tutti run`, torchrun, mpirun or Slurm, and the rest from `TUTTI_*`.
  /// Throws Error if a value is malformed.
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
  /// `exit` ends the process at a failure, before the failed call's output can be used.
  OnFailure on_failure = OnFailure::report;
  LogLevel log = LogLevel::warn;

  /// Overrides for measuring. They change the time of a call, never its result.
  Algorithm algorithm = Algorithm::automatic;
  int blocks = 0;
};

}  // namespace tutti
