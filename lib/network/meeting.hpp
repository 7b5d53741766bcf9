#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "lib/network/network.hpp"

namespace tutti::detail {

/// Set-up's all-gather among nodes that share a network already. It needs no kernel and no working communicator.
class Meeting {
 public:
  /// `id` must be the same on these nodes, and used for no other meeting. `check` may end a wait by throwing.
  Meeting(Network::Use network, std::uint64_t id, std::vector<NodeId> nodes, int rank, Seconds timeout, Log log,
          std::function<void()> check = {});

  void allgather(const void* in, void* out, std::size_t bytes);
  /// Spares the others their timeout. They may be waiting, or may have failed alike.
  void give_up(std::string_view cause) noexcept;

 private:
  RankSet peers() const;
  void send_all(const ControlMessage& message);

  Network::Use network_;
  std::uint64_t id_;
  std::vector<NodeId> nodes_;
  int rank_;
  Seconds timeout_;
  Log log_;
  std::function<void()> check_;
};

}  // namespace tutti::detail
