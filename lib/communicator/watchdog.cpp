#include "lib/communicator/watchdog.hpp"

#include <bit>
#include <cstring>

#include "lib/base/ranks.hpp"
#include "lib/communicator/signature.hpp"

namespace tutti::detail {
namespace {

Header header_of(Report& report) { return {acquire(report.header.count), acquire(report.header.shape)}; }

constexpr auto kProbeRelaysAfter = 500ms;

/// `FinalCounts` has each context's last sequence, and then each channel's slices to the peer and from it.
constexpr int kSlicesSent = kContexts;
constexpr int kSlicesRead = kSlicesSent + kChannels;
static_assert(kSlicesRead + kChannels <= std::tuple_size_v<FinalCounts>);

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

Watchdog::Watchdog(const GroupRegion& region, Attachment& attachment, std::unique_ptr<StatusWriter> status)
    : region_(region),
      attachment_(attachment),
      health_(attachment.health()),
      rank_(attachment.rank()),
      status_(std::move(status)),
      users_(region.outbound_head(), rank_, attachment.log()) {
  users_.inspect(Clock::now(), health_.timeout);
}

std::optional<std::string> Watchdog::inspect(Time now) {
  if (auto cause = users_.inspect(now, health_.timeout)) return cause;
  if (auto cause = kernel_fault()) return cause;
  return late_peer(now);
}

void Watchdog::show(Time now) {
  users_.answer_other_abi();
  const std::optional<UserReports::LongestWait>& wait = users_.wait();
  status_->show_calls(now, stall_.late, since_);
  status_->show_kernel(wait ? wait->what : std::string_view{}, wait ? wait->since : now);
  status_->show_paths(now);
  if (health_.failed()) status_->show_failure(health_.cause());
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

std::optional<std::string> Watchdog::late_peer(Time now) {
  const Stall last = std::exchange(stall_, find_stall());
  if (!is_waiting()) return std::nullopt;
  if (last.report != stall_.report || last.sequence != stall_.sequence) since_ = now, has_warned_ = false;
  // An exchange's signal may still be with a relay when its sender closes, so the final counts say which were sent.
  RankSet gone = 0;
  for (const int peer : Ranks{stall_.late & health_.closed_peers})
    if (stall_.context < 0 || attachment_.final_counts(peer)[stall_.context] < stall_.sequence) gone |= only(peer);
  if (gone)
    return fmt::format("{} closed the communicator, but rank {} went on to {}", name_ranks(gone), rank_,
                       describe(stall_));

  if (now - since_ >= kProbeRelaysAfter) attachment_.probe_relays(all_late(), now);
  if (const Seconds timeout = health_.timeout; now >= deadline_after(timeout, since_))
    return fmt::format("rank {} timed out after {} s waiting for {} in {}. TUTTI_TIMEOUT sets the limit", rank_,
                       timeout.count(), attachment_.blame(all_late(), now), describe(stall_));
  if (now - since_ >= kLateAfter && !std::exchange(has_warned_, true))
    attachment_.log().warn("still waiting for {} after {} s in {}", attachment_.blame(all_late(), now),
                           kLateAfter.count(), describe(stall_));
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

RankSet Watchdog::all_late() const {
  RankSet late = stall_.late;
  for (int context = 0; context < kContexts && stall_.queue < 0; ++context)
    late |= yet_to_signal(context, acquire(region_.outbound_head().reports[context].sequence));
  return late;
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

FinalCounts Watchdog::final_counts(int peer) const {
  FinalCounts counts{};
  OutboundHead& own = region_.outbound_head();
  for (int context = 0; context < kContexts; ++context)
    counts[context] = std::max(acquire(own.queues[context][0].sequence), acquire(own.queues[context][1].sequence));
  // Kernels keep these where their reader finds them: with a mapped peer, or else for the proxy.
  const std::span mapped = region_.mapped(peer);
  InboundHead* const its = mapped.empty() ? nullptr : &head_of<InboundHead>(mapped);
  for (int channel = 0; channel < channels_in_use(); ++channel) {
    counts[kSlicesSent + channel] = acquire(its ? its->slices[channel].from[rank_] : own.slices[channel].from[peer]);
    counts[kSlicesRead + channel] = acquire(its ? its->credits[channel].from[rank_] : own.credits[channel].from[peer]);
  }
  return counts;
}

bool Watchdog::has_caught_up_with(const FinalCounts& peers) const {
  for (int context = 0; context < kContexts; ++context)
    if (yet_to_signal(context, peers[context])) return false;
  return true;
}

/// Every message has a slice in the first channel.
void Watchdog::report_unread(int peer, const FinalCounts& peers) const {
  const FinalCounts own = final_counts(peer);
  const auto compare = [&](int sender, const FinalCounts& senders, int receiver, const FinalCounts& receivers) {
    if (senders[kSlicesSent] != receivers[kSlicesRead])
      attachment_.log().warn("rank {} closed without receiving a message that rank {} had sent it", receiver, sender);
  };
  compare(rank_, own, peer, peers), compare(peer, peers, rank_, own);
}

}  // namespace tutti::detail
