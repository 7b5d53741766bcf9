// RDMA devices, as the rest of the library sees them: with no verbs header.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lib/options/values.hpp"
#include "lib/system/text.hpp"
#include "lib/transport/connection.hpp"
#include "lib/transport/region.hpp"

namespace tutti::detail {

/// A GID. On RoCE v2 it is an IPv6 address, or an IPv4 one mapped into that form.
struct Gid {
  bool is_ipv4() const;
  bool is_link_local() const;
  std::string text() const;

  std::array<std::uint8_t, 16> bytes{};
};

/// What a rank publishes about one port of an RDMA device.
struct Port {
  /// "rocep1s0f0 (10.10.0.1, GID 3)"
  std::string text() const;

  FixedText<64> name;
  Gid gid;
  int gid_index = 0;
  int mtu = 0;
  std::uint16_t lid = 0;
  std::uint8_t number = 1;
  bool ethernet = false;
  bool needs_gid = false;  // as an InfiniBand virtual function does
};

/// What one end of an RDMA connection tells the other.
struct QueuePairAddress {
  std::uint64_t inbound = 0;
  std::uint32_t key = 0, number = 0, first_packet = 0;
};

class RdmaConnection : public Connection {
 public:
  using Connection::Connection;

  virtual QueuePairAddress address() const = 0;
  /// May take a second to find that there is no way to `port`, which breaks the connection. That it does not proves
  /// nothing: only a write does.
  virtual void connect(const Port& port, const QueuePairAddress& address) = 0;
};

/// A port that is up and has an address. It must outlive its connections.
class Nic {
 public:
  virtual ~Nic() = default;

  virtual const Port& port() const = 0;
  /// An unconnected queue pair of rank `rank`. The first registers the region.
  virtual std::unique_ptr<RdmaConnection> open(const Region& region, int rank) = 0;
};

struct NicSurvey {
  std::vector<std::unique_ptr<Nic>> usable;  // in the list's order
  std::vector<std::string> problems;         // what is wrong with the other selected ports
};

/// Opens the ports that `list` selects. Throws Error if it names a device that this machine does not have.
NicSurvey survey_nics(const NameList& list);

}  // namespace tutti::detail
