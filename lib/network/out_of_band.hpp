#pragma once

#include "lib/base/bytes.hpp"
#include "lib/base/fork.hpp"
#include "lib/base/owner.hpp"
#include "lib/network/link_state.hpp"

namespace tutti::detail {

/// A TCP socket beside the links, over which a killed process and a pulled cable look alike. It tells the two apart,
/// and brings the peer's link state when no link is left to. Its silence means nothing, since a management LAN may go
/// down.
class OutOfBandSocket {
 public:
  OutOfBandSocket(Fd socket, int peer);

  /// Sends this node's link state if it has changed.
  void send(const LinkStateTable& states);
  void receive(LinkStateTable& states);
  /// Whether the peer's end has been closed or reset.
  bool is_closed() const { return is_closed_; }

 private:
  Fd socket_;
  CloseOnFork close_on_fork_{socket_.get()};
  int peer_;
  LinkState outgoing_, incoming_;
  std::size_t sent_ = sizeof outgoing_, received_ = 0;
  bool is_closed_ = false, has_failed_ = false;
};

}  // namespace tutti::detail
