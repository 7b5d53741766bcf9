// What a rank publishes about its ports. It all travels as plain bytes.
#pragma once

#include <array>
#include <climits>
#include <cstdint>
#include <string>

#include "lib/base/fixed_list.hpp"
#include "lib/base/text.hpp"
#include "lib/transport/pcie.hpp"

namespace tutti::detail {

inline constexpr std::size_t kMaxGids = 4;

/// An entry of a port's GID table. On RoCE it is an IPv6 address, or an IPv4 one mapped into that form.
struct Gid {
  bool is_ipv4() const;
  bool is_link_local() const;
  /// Whether a router, or a neighbour that forwards, can pass its packets on.
  bool is_routable() const { return !is_v1 && !is_link_local(); }
  /// Lower is better: a configured address before an automatic one, then IPv4 before IPv6.
  int preference() const { return (is_link_local() ? 2 : 0) + (is_ipv4() ? 0 : 1); }
  /// Whether each would send to the other with no router between them.
  bool shares_subnet(const Gid& other) const;
  std::string text() const;

  std::array<std::uint8_t, 16> bytes{};
  int prefix = 0;  // the subnet's, of the 128 bits
  int index = 0;
  bool pinned = false;  // the user asked for it
  bool is_v1 = false;   // RoCE v1, which reaches only its like
  bool is_own = false;  // an interface of this network namespace has the address
};

/// Takes the prefix from this namespace's interface with that address; else it is the usual one for its kind.
void find_subnet(Gid& gid);

struct Port {
  bool usable() const { return up && !gids.empty(); }
  /// Why it is not: "rocep1s0f1 is down".
  std::string problem() const;
  /// "rocep1s0f0 (10.10.0.1, GID 3)"
  std::string text(const Gid& gid) const;
  std::string text() const { return text(gids[0]); }

  FixedText<64> name;
  FixedList<Gid, kMaxGids> gids{};  // the likeliest first
  PciePlace pcie{};
  int gid_table_length = 0;
  int mtu = 0;
  int gbps = 0;
  int most_pairs = INT_MAX;  // of queues, on the whole device
  std::uint16_t lid = 0;
  std::uint8_t number = 1;
  bool up = false;
  bool ethernet = false;
  bool needs_gid = false;  // as an InfiniBand virtual function does
  bool is_tcp = false;     // it is a network interface, with one address
};

}  // namespace tutti::detail
