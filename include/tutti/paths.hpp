#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tutti {

enum class PathKind : std::uint8_t {
  shm,        ///< the peer's memory, mapped
  direct,     ///< RDMA over a cable or a switch
  forwarded,  ///< RDMA, turned round in a neighbour's NIC
  relayed,    ///< passed on by other ranks' proxies
  tcp,
};

/// One of the ways by which this rank reaches a peer.
struct PathInfo {
  /// An end of an RDMA connection, or of a TCP one on one of several cables. Others leave it as it is.
  struct End {
    std::string device, gid;
    int gid_index = -1;
  };

  int peer = 0;
  PathKind kind = PathKind::shm;
  /// The ranks on the way, nearest first.
  std::vector<int> via{};
  /// A relayed path has the ends and MTU of its first hop.
  End local{}, remote{};
  int mtu = 0;
  /// All of this, as the log prints it.
  std::string text{};
};

/// What this rank has sent on a path since set-up, headers and what it relayed for others included.
///
/// A relayed path counts what was meant for its peer, which the path to its first relay has counted too. What kernels
/// write to shared memory, by stores or through an SDMA queue, is not counted; what the host has a copy engine move is.
struct PathStats {
  std::uint64_t bytes = 0, writes = 0;
  /// How often the path has died, and whether it works now. While it does not, others carry and count its share.
  std::uint64_t errors = 0;
  bool up = true;
  /// What `bytes` would be without packing.
  std::uint64_t bytes_given = 0;
};

}  // namespace tutti
