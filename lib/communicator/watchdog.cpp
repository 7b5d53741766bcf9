#include "lib/communicator/watchdog.hpp"

#include <tuple>

#include "lib/base/ranks.hpp"
#include "lib/communicator/signature.hpp"

namespace tutti::detail {
namespace {

constexpr auto kProbeRelaysAfter = 500ms;

/// `FinalCounts` has the last call's number and where its streams end, and then each channel's positions to the peer
/// and from it.
constexpr int kCalls = 0;
constexpr int kEnds = kCalls + 1;
constexpr int kSent = kEnds + kCollectiveStreams;
constexpr int kRead = kSent + kChannels;
static_assert(kRead + kChannels <= std::tuple_size_v<FinalCounts>);

/// What two calls that look alike may still differ in.
std::string hidden_difference(int rank, Header its, int other_rank, Header others) {
  if (const auto lead = static_cast<std::int64_t>((refusals_in(its) - refusals_in(others)) << kCountBits))
    return fmt::format(". They are out of step, since only some ranks refused a call: rank {} did, and rank {} did not",
                       lead > 0 ? rank : other_rank, lead > 0 ? other_rank : rank);
  const Signature call = Signature::decode(its);
  const bool in_norm = call.collective == Collective::allreduce_rmsnorm && its.shape == others.shape &&
                       call.width == Signature::decode(others).width;
  return in_norm ? " with another eps or unit_offset" : "";
}

}  // namespace

Watchdog::Watchdog(const GroupRegion& region, Attachment& attachment, const StreamLayout& layout,
                   std::unique_ptr<StatusWriter> status)
    : region_(region),
      attachment_(attachment),
      health_(attachment.health()),
      rank_(attachment.rank()),
      status_(std::move(status)),
      users_(region.outbound_head(), rank_, attachment.log()) {
  users_.inspect(Clock::now(), health_.timeout);
  for (const StreamRings& stream : layout.streams())
    if (stream.kind != kMessage && contains(stream.readers, rank_) && region.mapped(stream.source).empty())
      remote_rings_.push_back(
          {stream.kind, stream.source, RingScan{region.inbound().subspan(stream.inbound[rank_], stream.bytes())}});
}

std::optional<std::string> Watchdog::inspect(Time now) {
  if (auto cause = users_.inspect(now, health_.timeout)) return cause;
  if (auto cause = kernel_fault()) return cause;
  return late_peer(now);
}

void Watchdog::show(Time now) {
  users_.answer_other_abi();
  const std::optional<UserReports::LongestWait>& wait = users_.wait();
  status_->show_calls(now, late_, since_);
  status_->show_kernel(wait ? wait->what : std::string_view{}, wait ? wait->since : now);
  status_->show_paths(now);
  if (health_.failed()) status_->show_failure(health_.cause());
}

std::optional<std::string> Watchdog::kernel_fault() const {
  const auto fault = static_cast<Fault>(acquire(head().report.fault));
  if (fault == Fault::disagreement) return disagreement();
  if (fault == Fault::overlap)
    return fmt::format(
        "rank {} ran two collectives of one communicator at once. Order each graph replay, and each "
        "host thread, against the communicator's other calls",
        rank_);
  for (int channel = 0; channel < channels_in_use(); ++channel)
    for (int queue = 0; queue < 2 * size(); ++queue)
      if (acquire(head().queue_reports[channel][queue].fault)) return disagreement(channel, queue);
  return std::nullopt;
}

std::string Watchdog::disagreement(int channel, int queue) const {
  QueueReport& report = head().queue_reports[channel][queue];
  const Header sent = load_header(report.theirs);
  return fmt::format("ranks disagree about a message: rank {} called {}, rank {} {}{}", peer_of(queue),
                     detail::describe(signature_of(sent, rank_, false)), rank_,
                     describe({.channel = channel, .queue = queue}),
                     hidden_difference(peer_of(queue), sent, rank_, load_header(report.header)));
}

std::string Watchdog::disagreement() const {
  // No call has a shape of 0.
  const auto header_by = [&](int rank) {
    const Header theirs = load_header(head().report.theirs[rank]);
    return theirs.shape != 0 ? theirs : load_header(head().started.header);
  };
  const Header first = header_by(0);
  int odd = 1;
  while (odd + 1 < size() && !header_by(odd).differs_from(first)) ++odd;
  return fmt::format("ranks disagree about call {}: rank {} called {}, rank 0 {}{}", users_call(head()), odd,
                     detail::describe(Signature::decode(header_by(odd))), detail::describe(Signature::decode(first)),
                     hidden_difference(odd, header_by(odd), 0, first));
}

std::optional<std::string> Watchdog::late_peer(Time now) {
  const Stall last = stall_;
  const bool was_waiting = is_waiting();
  std::tie(stall_, late_) = find_stall();
  if (!is_waiting()) return std::nullopt;
  if (!was_waiting || last != stall_) since_ = now, has_warned_ = false;
  RankSet gone = 0;
  for (const int peer : Ranks{late_ & health_.closed_peers}) gone |= has_closed_too_soon(peer) ? only(peer) : 0;
  if (gone)
    return fmt::format("{} closed the communicator, but rank {} went on to {}", name_ranks(gone), rank_,
                       describe(stall_));

  const bool is_collective = stall_.queue < 0;
  if (now - since_ >= kProbeRelaysAfter) attachment_.probe_relays(late_, is_collective, now);
  if (const Seconds timeout = health_.timeout; now >= deadline_after(timeout, since_))
    return fmt::format("rank {} timed out after {} s waiting for {} in {}. TUTTI_TIMEOUT sets the limit", rank_,
                       timeout.count(), attachment_.blame(late_, is_collective, now), describe(stall_));
  if (now - since_ >= kLateAfter && !std::exchange(has_warned_, true))
    attachment_.log().warn("still waiting for {} after {} s in {}", attachment_.blame(late_, is_collective, now),
                           kLateAfter.count(), describe(stall_));
  return std::nullopt;
}

/// Its tiles may still be with a relay, or the kernel may not have seen them yet.
bool Watchdog::has_closed_too_soon(int peer) const {
  const FinalCounts& counts = attachment_.final_counts(peer);
  if (stall_.queue < 0) return counts[kCalls] < stall_.call;
  return counts[(is_incoming(stall_.queue) ? kSent : kRead) + stall_.channel] < stall_.position;
}

/// One that is stuck soon becomes the first that waits, so one clock is enough.
std::pair<Watchdog::Stall, RankSet> Watchdog::find_stall() const {
  CallReport& report = head().report;
  RankSet late = 0;
  for (const int peer : Ranks{peers_of(rank_, size())}) late |= acquire(report.late.from[peer]) ? only(peer) : 0;
  if (late) return {{acquire(head().started.call), acquire(report.resumed)}, late};
  for (int channel = 0; channel < channels_in_use(); ++channel)
    for (int queue = 0; queue < 2 * size(); ++queue)
      if (const std::uint64_t awaited = acquire(head().queue_reports[channel][queue].awaited))
        return {{0, awaited, channel, queue}, only(peer_of(queue))};
  return {};
}

bool Watchdog::is_stuck() const { return find_stall().second != 0 || kernel_fault(); }

std::string Watchdog::describe(const Stall& stall) const {
  if (stall.queue < 0)
    return fmt::format("call {}, {}", users_call(head()),
                       detail::describe(Signature::decode(load_header(head().started.header))));
  const Header header = load_header(head().queue_reports[stall.channel][stall.queue].header);
  return detail::describe(signature_of(header, peer_of(stall.queue), is_incoming(stall.queue)));
}

FinalCounts Watchdog::final_counts(int peer) const {
  FinalCounts counts{acquire(head().started.call)};
  for (int kind = 0; kind < kCollectiveStreams; ++kind) counts[kEnds + kind] = acquire(head().started.ends[kind]);
  for (int channel = 0; channel < kChannels; ++channel) {
    counts[kSent + channel] = acquire(head().sent[channel].from[peer]);
    counts[kRead + channel] = acquire(head().read[channel].from[peer]);
  }
  return counts;
}

/// The peer has all of this rank's tiles, so this rank has read all but the last lead of every stream.
bool Watchdog::has_caught_up_with(const FinalCounts& peers) const {
  if (acquire(head().started.call) > peers[kCalls]) return true;
  for (const auto& [kind, source, ring] : remote_rings_) {
    std::uint64_t* const skipped = head().skipped_by(source, kind);
    const std::uint64_t end = peers[kEnds + kind] - (skipped ? acquire(*skipped) : 0);
    for (std::uint32_t back = 1; back <= lead_of(ring.tiles()); ++back)
      if (!ring.is_whole(end - back)) return false;
  }
  return true;
}

/// Every message has a slice in the first channel.
void Watchdog::report_unread(int peer, const FinalCounts& peers) const {
  const FinalCounts own = final_counts(peer);
  const auto compare = [&](int sender, const FinalCounts& senders, int receiver, const FinalCounts& receivers) {
    if (senders[kSent] != receivers[kRead])
      attachment_.log().warn("rank {} closed without receiving a message that rank {} had sent it", receiver, sender);
  };
  compare(rank_, own, peer, peers), compare(peer, peers, rank_, own);
}

}  // namespace tutti::detail
