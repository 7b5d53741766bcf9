// RDMA devices, as the rest of the library sees them: with no verbs header. socket_nic.hpp has TCP in the same shape.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lib/options/values.hpp"
#include "lib/transport/connection.hpp"
#include "lib/transport/port.hpp"

namespace tutti::detail {

/// Queue pairs map files here, which forked children must not keep.
inline constexpr std::string_view kVerbsFolder = "/dev/infiniband/";

/// How the fault of a connection begins if its peer's address got no answer.
inline constexpr std::string_view kUnresolved = "nothing has that address on this link";

/// The fault of one that was made, but whose writes do not arrive.
inline constexpr const char* kNoAnswer = "writes get no answer";

/// What one end of a connection tells the other. For TCP it is a port and a key.
struct QueuePairAddress {
  std::uint32_t number = 0, first_packet = 0;
};

/// How a connection is to run.
struct QpConfig {
  int peer;
  int port_index, peer_port_index;  // among each node's ports
  Gid gid;
  Port peer_port;
  Gid peer_gid;
  int mtu;
  int traffic_class, service_level;
  bool forwarded;      // whether it passes through a third rank's NIC
  std::size_t window;  // the most unacknowledged bytes, or 0
};

class NicConnection : public Connection {
 public:
  using Connection::Connection;

  virtual QueuePairAddress address() const = 0;
  /// May take a second to find that there is no way to the peer, which breaks the connection. That it does not proves
  /// nothing: only a write does.
  virtual void connect(const QpConfig& config, const QueuePairAddress& address) = 0;
};

/// Memory that a NIC may use, for as long as this lives.
struct Registration {
  virtual ~Registration() = default;

  /// They change when the NIC is opened again.
  std::atomic<std::uint32_t> local_key = 0, remote_key = 0;
};

/// A port of this machine. It must outlive its connections and registrations.
class Nic {
 public:
  enum class Access { local, remote };

  virtual ~Nic() = default;

  virtual const Port& port() const = 0;
  virtual std::unique_ptr<Registration> register_memory(std::span<std::byte> memory, Access access) = 0;
  /// An unconnected queue pair. If the device has left the bus and come back, this first opens it again.
  virtual std::unique_ptr<NicConnection> open() = 0;
  /// Whether that has happened, so that the keys which peers got at set-up may be stale.
  virtual bool has_reopened() const { return false; }
};

struct NicList {
  std::vector<std::unique_ptr<Nic>> nics;  // usable or not, in the list's order and then by PCI address
  std::vector<std::string> names;          // of all devices, selected or not
  std::vector<std::string> problems;       // with those that could not be asked
  std::string unavailable;                 // why verbs cannot be used at all, or empty
};

/// Which of a port's GIDs to offer.
struct GidChoice {
  int first_index = -1;
  int roce_version = 0;  // 0 for the later one that the port has
};

/// Opens the ports that `list` selects, and that can make a queue pair.
NicList discover_nics(const NameList& list, GidChoice choice = {});

}  // namespace tutti::detail
