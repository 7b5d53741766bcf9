#include "lib/communicator/watchdog.hpp"

#include <bit>
#include <cstring>

#include "lib/base/ranks.hpp"
#include "lib/communicator/signature.hpp"

namespace tutti::detail {
namespace {

Header header_of(Report& report) { return {acquire(report.header.count), acquire(report.header.shape)}; }

constexpr std::string_view kCorrupt = "that cannot have been sent yet: memory or data is corrupt";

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

std::optional<std::string> Watchdog::inspect(Time now) {
  if (auto cause = kernel_fault()) return cause;
  // A peer's own account comes first: a broken connection may only be the echo of it.
  if (auto cause = failure_of_peer()) return cause;
  if (auto cause = late_peer(now)) return cause;
  return lost_peer(now);  // last, since it asks whether a kernel is waiting now
}

std::optional<std::string> Watchdog::kernel_fault() const {
  for (int context = 0; context < kContexts; ++context) {
    const auto fault = static_cast<Fault>(acquire(region_.outbound_head().reports[context].fault));
    if (fault == Fault::disagreement) return disagreement(context);
    if (fault == Fault::stray_signal) return stray_signal(context);
    if (fault == Fault::overlap)
      return fmt::format(
          "rank {} ran two collectives of one communicator at once. Order each graph replay, and each "
          "host thread, against the communicator's other calls",
          rank_);
  }
  for (int channel = 0; channel < channels_in_use(); ++channel)
    for (int queue = 0; queue < 2 * size(); ++queue)
      if (const std::uint64_t fault = acquire(region_.outbound_head().queue_reports[channel][queue].fault))
        return queue_fault(channel, queue, static_cast<Fault>(fault));
  return std::nullopt;
}

std::string Watchdog::queue_fault(int channel, int queue, Fault fault) const {
  Report& report = region_.outbound_head().queue_reports[channel][queue];
  const int peer = peer_of(queue);
  const std::string own = describe({.report = &report, .queue = queue});
  if (fault == Fault::stray_signal) return fmt::format("in {}, rank {} has a signal {}", own, rank_, kCorrupt);
  Header sent{};
  std::memcpy(&sent, &region_.inbound()[slice_offset(channel, acquire(report.sequence), peer, size())], sizeof sent);
  return fmt::format("ranks disagree about a message: rank {} called {}, rank {} {}{}", peer,
                     detail::describe(signature_of(sent, rank_, false)), rank_, own,
                     hidden_difference(peer, sent, rank_, header_of(report)));
}

std::string Watchdog::disagreement(int context) const {
  // The kernel never signals again, so the headers that it saw stay in their slots.
  const std::uint64_t sequence = acquire(region_.outbound_head().reports[context].sequence);
  const auto header_by = [&](int rank) {
    Header header = header_of(region_.outbound_head().reports[context]);
    if (rank != rank_)
      std::memcpy(&header, &region_.inbound()[slot_offset(context, sequence, rank, size())], sizeof header);
    return header;
  };
  const Header first = header_by(0);
  int odd = 1;
  while (odd + 1 < size() && header_by(odd).count == first.count && header_by(odd).shape == first.shape) ++odd;
  return fmt::format("ranks disagree about {}: rank {} called {}, rank 0 {}{}", call_of(context), odd,
                     detail::describe(Signature::decode(header_by(odd))), detail::describe(Signature::decode(first)),
                     hidden_difference(odd, header_by(odd), 0, first));
}

std::string Watchdog::stray_signal(int context) const {
  const std::uint64_t sequence = acquire(region_.outbound_head().reports[context].sequence);
  RankSet ahead = 0;
  for (const int peer : Ranks{peers_of(rank_, size())})
    if (acquire(region_.inbound_head().stripes[context].from[peer]) > sequence + 1) ahead |= only(peer);
  return fmt::format("in {}, rank {} has a signal from {} {}", call_of(context), rank_,
                     ahead ? name_ranks(ahead) : "a peer", kCorrupt);
}

std::optional<std::string> Watchdog::failure_of_peer() const {
  for (int peer = 0; peer < size(); ++peer)
    if (farewell_of(region_, peer) == Farewell::failed) return std::string{cause_of(region_, peer)};
  return std::nullopt;
}

std::optional<std::string> Watchdog::broken_path(RankSet peers) const {
  for (const int peer : Ranks{peers})
    for (const Path& path : peers_[peer].paths)
      if (!path.nic && path.connection->broken() && farewell_of(region_, peer) != Farewell::closed)
        return loss_of(peer, rank_, path.connection->error_text());
  return std::nullopt;
}

std::optional<std::string> Watchdog::lost_peer(Time now) {
  if (auto cause = broken_path(ranks_below(size()))) return cause;
  bool any_closed = false;
  for (int peer = 0; peer < size(); ++peer) any_closed |= farewell_of(region_, peer) == Farewell::closed;
  // A rank that has closed takes its detours with it, which harms nobody who has finished.
  if (!any_closed || waiting()) failover_.report_loss(failover_.lost(now), now);
  // Then the neighbours of a relayed peer may have no reason to report it.
  if (any_closed && stall_.queue >= 0) failover_.report_loss(stall_.late & failover_.cut_off(), now);
  return failover_.verdict(now);
}

std::optional<std::string> Watchdog::late_peer(Time now) {
  // Read before the signals: a peer that writes them itself has done so before its farewell.
  RankSet closed = 0;
  for (int peer = 0; peer < size(); ++peer)
    if (farewell_of(region_, peer) == Farewell::closed) closed |= only(peer);

  const Stall last = std::exchange(stall_, find_stall());
  if (!waiting()) return std::nullopt;
  if (last.report != stall_.report || last.sequence != stall_.sequence) since_ = now, warned_ = false;
  // An exchange's signal may be relayed another way than the farewell, so the note says which were sent.
  RankSet gone = 0;
  for (const int peer : Ranks{stall_.late & closed})
    if (stall_.context < 0 || region_.inbound_head().notes[peer].sequences[stall_.context] < stall_.sequence)
      gone |= only(peer);
  if (gone)
    return fmt::format("{} closed the communicator, but rank {} went on to {}", name_ranks(gone), rank_,
                       describe(stall_));
  if (now >= deadline_after(timeout(), since_))
    return fmt::format("rank {} timed out after {} s waiting for {} in {}. TUTTI_TIMEOUT sets the limit", rank_,
                       timeout().count(), culprits(), describe(stall_));
  if (now - since_ >= kLateAfter && !std::exchange(warned_, true))
    log_.warn("still waiting for {} after {} s in {}", culprits(), kLateAfter.count(), describe(stall_));
  return std::nullopt;
}

/// One that is stuck soon becomes the first that waits, so one clock is enough.
Watchdog::Stall Watchdog::find_stall() const {
  for (int context = 0; context < kContexts; ++context) {
    Report& report = region_.outbound_head().reports[context];
    const std::uint64_t sequence = acquire(report.sequence);
    if (const RankSet late = yet_to_signal(context, sequence)) return {&report, sequence, late, context};
  }
  InboundHead& cells = region_.inbound_head();
  for (int channel = 0; channel < channels_in_use(); ++channel) {
    for (int queue = 0; queue < 2 * size(); ++queue) {
      Report& report = region_.outbound_head().queue_reports[channel][queue];
      const std::uint64_t sequence = acquire(report.sequence);
      if (acquire((is_incoming(queue) ? cells.slices : cells.credits)[channel].from[peer_of(queue)]) < sequence)
        return {&report, sequence, only(peer_of(queue)), -1, queue};
    }
  }
  return {};
}

bool Watchdog::is_stuck() const { return find_stall().late != 0 || kernel_fault(); }

std::string Watchdog::describe(const Stall& stall) const {
  const Header header = header_of(*stall.report);
  if (stall.queue >= 0) return detail::describe(signature_of(header, peer_of(stall.queue), is_incoming(stall.queue)));
  return fmt::format("{}, {}", call_of(stall.context), detail::describe(Signature::decode(header)));
}

std::string Watchdog::culprits() const {
  if (stall_.queue >= 0) return name_ranks(stall_.late);
  RankSet late = 0;
  RankSet relays = 0;
  for (int context = 0; context < kContexts; ++context) {
    for (const int peer : Ranks{yet_to_signal(context, acquire(region_.outbound_head().reports[context].sequence))})
      late |= only(peer), relays |= peers_[peer].relays[context];
  }
  relays &= ~late;
  return name_ranks(late) + (relays ? fmt::format(" (or {} on the way)", name_ranks(relays)) : "");
}

RankSet Watchdog::yet_to_signal(int context, std::uint64_t sequence) const {
  RankSet late = 0;
  for (int peer = 0; peer < size(); ++peer)
    if (peer != rank_ && acquire(region_.inbound_head().stripes[context].from[peer]) < sequence) late |= only(peer);
  return late;
}

std::string Watchdog::call_of(int context) const {
  // Only context 0 takes part in every call.
  return context == 0 ? fmt::format("call {}", acquire(region_.outbound_head().reports[0].call)) : "a call";
}

}  // namespace tutti::detail
