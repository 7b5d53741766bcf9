#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lib/base/text.hpp"
#include "lib/network/path.hpp"
#include "lib/transport/nic.hpp"

namespace tutti::detail {

/// One end of a path. Each new connection for the path is its next incarnation.
struct Stage {
  enum class Phase : std::uint32_t { closed, offered, connected, proved };

  auto operator<=>(const Stage&) const = default;

  std::uint32_t incarnation = 0;  // to show one is to say that this end has destroyed all earlier ones
  Phase phase = Phase::proved;
};

/// All that a rank has to tell the others. Only the newest counts, so gossip may lose, repeat or skip any.
struct LinkState {
  struct End {
    Stage stage;
    QueuePairAddress address;
  };

  std::uint64_t version = 0;
  End ends[kMaxRanks][kMaxPaths]{};
  std::uint64_t cells[kContexts][kMaxRanks]{};  // as they were when this was published
  std::uint64_t marks[kMaxPaths][kMaxRanks]{};  // likewise
  std::uint64_t closed = 0;
  std::uint64_t last_sequences[kContexts]{};  // once closed
  FixedText<512> loss{};                      // this rank's account of a peer that it has lost
};

/// The newest bulletin of every rank, and what follows from them. Pure logic.
class LinkStateTable {
 public:
  LinkStateTable(std::span<const Peer> peers, int rank);

  const LinkState& of(int rank) const { return bulletins_[rank]; }
  LinkState& own() { return bulletins_[rank_]; }
  /// Keeps another rank's bulletin if it is news, and says whether it was.
  bool take(int rank, const LinkState& bulletin);

  /// Works the routes out again. True if a rank's neighbours have changed.
  bool survey();
  /// The ranks with a way to them over paths that are up.
  RankSet reachable() const { return reachable_; }
  /// The neighbour on a shortest such way.
  int next_hop(int rank) const { return next_hop_[rank]; }

 private:
  RankSet neighbours_of(int rank) const;

  std::span<const Peer> peers_;
  int rank_;
  std::vector<LinkState> bulletins_;
  std::array<RankSet, kMaxRanks> neighbours_{};
  RankSet reachable_ = 0;
  std::array<int, kMaxRanks> next_hop_{};
};

}  // namespace tutti::detail
