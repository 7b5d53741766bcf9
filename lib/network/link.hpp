#pragma once

#include <array>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/network/link_state.hpp"
#include "lib/network/mailbox.hpp"

namespace tutti::detail {

/// This rank's end of an RDMA path, through its deaths and revivals.
///
/// An end that finds the path broken, or hears that the other has, destroys its queue pair and offers a new one. Both
/// connect, both probe, and the path is up when both bulletins say so. A failure on the way starts the next
/// incarnation.
class Link {
 public:
  Link(const Region& region, LinkStateTable& board, Path& path, int rank, int peer, int index, int size);

  int peer() const { return peer_; }
  bool up() const { return path_.connection != nullptr; }
  Connection* connection() const { return path_.connection.get(); }
  std::uint32_t incarnation() const { return own().stage.incarnation; }
  /// Whether the peer has destroyed its end of an incarnation.
  bool peer_has_closed(std::uint32_t incarnation) const { return theirs().stage.incarnation > incarnation; }

  /// Why a link that is up must go down, if it must.
  std::optional<std::string> fault() const;
  /// Destroys the connection. The caller must publish the bulletin afterwards, so that its cells are final.
  void go_down(Time now);
  /// Takes a link that is down a step further. True if the bulletin has changed.
  bool revive(Time now);
  /// Ends that for good, or the peer might take this end's acknowledgements for a sign of life.
  void give_up();

  /// For a link that is up.
  void receive(const std::function<void(Letter)>& take) { mailbox_.receive(*connection(), take); }
  bool has_room() const { return mailbox_.has_room(); }
  void send(const Letter& letter) { mailbox_.send(*connection(), letter); }
  /// Passes on the bulletins that have not yet gone this way. True if none is left.
  bool gossip();
  /// Once that is done, says that this rank is going. True when the peer has that, or has gone itself.
  bool leave();

 private:
  LinkState::End& own() const { return board_.own().ends[peer_][index_]; }
  const LinkState::End& theirs() const { return board_.of(peer_).ends[rank_][index_]; }
  void start_over(Time now);
  void discard(std::unique_ptr<Connection> connection);

  const Region& region_;
  LinkStateTable& board_;
  Path& path_;
  int rank_, peer_, index_, size_;
  Mailbox mailbox_;
  std::array<std::uint64_t, kMaxRanks> versions_sent_{};
  bool left_ = false;

  // While it is down.
  std::unique_ptr<RdmaConnection> next_;
  bool probed_ = false;
  Time rest_until_;
  std::vector<std::future<void>> discarding_;
  std::future<void> step_;  // owns `next_` meanwhile, and so is destroyed first
};

}  // namespace tutti::detail
