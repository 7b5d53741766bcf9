#include "lib/network/meeting.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/cancel_scope.hpp"
#include "lib/base/ranks.hpp"

namespace tutti::detail {

Meeting::Meeting(Network::Use network, std::uint64_t id, std::vector<NodeId> nodes, int rank, Seconds timeout, Log log,
                 std::function<void()> check)
    : network_(std::move(network)),
      id_(id),
      nodes_(std::move(nodes)),
      rank_(rank),
      timeout_(timeout),
      log_(std::move(log)),
      check_(std::move(check)) {}

RankSet Meeting::peers() const { return peers_of(rank_, static_cast<int>(nodes_.size())); }

void Meeting::send_all(const ControlMessage& message) {
  network_->locked([&](Proxy& proxy) {
    for (const int peer : Ranks{peers()}) proxy.control().send(nodes_[peer].index, message);
  });
}

void Meeting::allgather(const void* in, void* out, std::size_t bytes) {
  const std::span own{static_cast<const std::byte*>(in), bytes};
  const auto place_of = [&](int rank) { return static_cast<std::byte*>(out) + rank * bytes; };
  std::ranges::copy(own, place_of(rank_));
  send_all({ControlMessage::Kind::contribution, id_, own});

  RankSet late = peers();
  const auto take = [&](Proxy& proxy, int peer) {
    const int node = nodes_[peer].index;
    if (const std::optional got = proxy.take_contribution(id_, node)) {
      if (got->gave_up) fail("rank {} gave up the set-up: {}", peer, text_in(got->bytes));
      if (got->bytes.size() != bytes) fail("rank {} is at another step of the set-up", peer);
      std::ranges::copy(got->bytes, place_of(peer)), late &= ~only(peer);
    } else if (contains(proxy.membership().gone(), node)) {
      fail("{}", loss_of(peer, rank_, proxy.membership().explain(node, 0).cause));
    }
  };
  const Time start = Clock::now();
  bool has_warned = false;
  const auto has_all = [&](Proxy& proxy, Time now) {
    for (const int peer : Ranks{late}) take(proxy, peer);
    if (late && now >= deadline_after(timeout_, start))
      fail("rank {} timed out after {} s of set-up, waiting for {}", rank_, timeout_.count(), name_ranks(late));
    if (late && now - start >= kLateAfter && !std::exchange(has_warned, true))
      log_.warn("still waiting for {} after {} s of set-up", name_ranks(late), kLateAfter.count());
    return late == 0;
  };
  network_->await(has_all, [&] { CancelScope::check(), check_ ? check_() : void(); });
}

void Meeting::give_up(std::string_view cause) noexcept try {
  send_all({ControlMessage::Kind::gave_up, id_, std::as_bytes(std::span{cause})});
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): their timeout remains
}

}  // namespace tutti::detail
