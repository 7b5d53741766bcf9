#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string_view>
#include <utility>

#include "lib/communicator/arena.hpp"
#include "lib/network/rma_protocol.hpp"
#include "lib/topology/topology.hpp"
#include "tutti/resources.hpp"

namespace tutti::detail {

class Group;

/// A group's contexts and windows. The region that they are cut from is made with the first of them.
class DeviceApi {
 public:
  explicit DeviceApi(Group& group);

  void set_local_teams(const Topology& topology);

  // Collective. Each takes two rounds and one flush, whatever is asked for.

  Contexts make_contexts(const Requirements& requirements);
  /// With the host's address for it, if it is the host's.
  std::pair<Resource<WindowView>, std::byte*> make_window(std::size_t bytes, Memory memory);

  bool has_allocations() const { return !stripes_.is_empty() || !windows_.is_empty(); }
  /// For closing: the first with the network's lock, the second after it, and the last once no kernel can run.
  void stop() {
    if (protocol_) std::exchange(protocol_, nullptr)->stop_taking_commands();
  }
  void stop_copying() {
    copy_queues_.clear();
    for (const auto& [peer, queue] : sdma_queues_) queue.stop();
  }
  void free_sdma_queues() { sdma_queues_.clear(); }

 private:
  class Allocation;

  Arena::Extent agree(std::string_view request, const Arena& arena, std::uint64_t length);
  template <class Clear>
  std::shared_ptr<const Allocation> occupy(Arena& arena, Arena::Extent extent, Clear clear);
  ContextsView view_for(const Requirements& requirements, std::uint64_t first_line) const;
  void set_up(Bootstrap& bootstrap);
  void fill_comm();
  std::vector<RmaProtocol::Route> make_routes();
  void make_copy_queues();
  void make_sdma_queues();
  void hand_to_kernels(int peer);
  void flush_all();

  Group& group_;
  Arena stripes_{kStripeLines}, windows_;  // both count lines
  Graph local_{};                          // the ranks that each has mapped, and itself
  DeviceComm comm_{};
  bool has_device_buffer_ = false;
  std::deque<CopyQueue> copy_queues_;
  std::map<int, SdmaQueue> sdma_queues_;
  RmaProtocol* protocol_ = nullptr;  // the attachment's
};

}  // namespace tutti::detail
