#include "lib/network/tile_protocol.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/ranks.hpp"

namespace tutti::detail {
namespace {

bool has_forwarded_paths(const Topology& topology, int rank) {
  return std::ranges::any_of(topology.cabling.paths,
                             [&](const PortPair& path) { return path.forwarded && path.touches(rank); });
}

/// A run of each in turn, so that all peers get theirs alike.
bool drain(std::deque<StreamSender>& senders) {
  for (bool has_moved = false;; has_moved = true) {
    bool moves = false;
    for (StreamSender& sender : senders) moves |= sender.poll();
    if (!moves) return has_moved;
  }
}

}  // namespace

TileProtocol::TileProtocol(const GroupRegion& region, const RegisteredMemory& memory, Attachment& attachment,
                           const Plan& plan)
    : region_(region),
      memory_(memory),
      attachment_(attachment),
      scheduler_(has_forwarded_paths(plan.topology, attachment.rank()), plan.options.wave_mode),
      router_(attachment, plan.topology, plan.routes, plan.options.wave_mode) {
  const int rank = attachment.rank();
  for (const StreamRings& stream : plan.layout.streams()) {
    if ((stream.source == rank ? stream.outbound : stream.inbound[rank]) == 0) continue;
    if (stream.kind != kMessage) {
      add_collective(stream, plan.first_position);
    } else if (stream.source == rank) {
      add_messages(stream);
    }
  }
  for (const int peer : Ranks{plan.topology.nodes[rank].remote})
    credits_.push_back({peer, &attachment.make_flow(peer, 0)});
}

void TileProtocol::add_collective(const StreamRings& stream, std::uint64_t first_position) {
  if (!router_.start(collectives_.emplace_back(memory_, config_of(stream, first_position)), stream))
    collectives_.pop_back();
}

StreamSender::Config TileProtocol::config_of(const StreamRings& stream, std::uint64_t first_position) {
  OutboundHead& head = region_.outbound_head();
  std::uint64_t* const end = &head.started.ends[stream.kind];
  std::uint64_t* const skipped = head.skipped_by(stream.source, stream.kind);
  if (const int rank = attachment_.rank(); stream.source != rank) {
    const std::span landed = region_.inbound().subspan(stream.inbound[rank], stream.bytes());
    return {landed, first_position, end, nullptr, nullptr, only(stream.source), skipped};
  }
  const std::span own = region_.outbound().subspan(stream.outbound, stream.bytes());
  return {own, first_position, end, &head.fenced[stream.kind], &scheduler_, 0, skipped};
}

void TileProtocol::add_messages(const StreamRings& stream) {
  const int peer = *Ranks{stream.readers};
  std::uint64_t& sent = region_.outbound_head().sent[stream.index].from[peer];
  StreamSender& sender = messages_.emplace_back(
      memory_,
      StreamSender::Config{region_.outbound().subspan(stream.outbound, stream.bytes()), 0, &sent, &sent, nullptr});
  router_.add_network_path(sender, stream, peer);
  sender.start(attachment_.links_to(peer).empty() || !attachment_.links_to(peer)[0].is_rdma());
}

bool TileProtocol::poll() {
  bool busy = drain(collectives_);
  busy |= scheduler_.advance();
  if (!uses_messages()) return busy;
  for (Credits& credits : credits_) busy |= pass_on(credits);
  return drain(messages_) || busy;
}

bool TileProtocol::pass_on(Credits& credits) {
  bool busy = false;
  for (int channel = 0; channel < kChannels; ++channel) {
    const std::uint64_t read = acquire(region_.outbound_head().read[channel].from[credits.peer]);
    if (std::exchange(credits.passed_on[channel], read) == read) continue;
    credits.flow->push({&memory_, {}, 0, cell_in(offsetof(InboundHead, credits), channel, attachment_.rank()), read});
    busy = true;
  }
  return busy;
}

bool TileProtocol::holds_puts() const {
  return scheduler_.holds_puts() || std::ranges::any_of(collectives_, &StreamSender::is_behind) ||
         (uses_messages() && std::ranges::any_of(messages_, &StreamSender::is_behind));
}

RankSet TileProtocol::undelivered() const {
  RankSet peers = 0;
  for (const auto* senders : {&collectives_, &messages_})
    for (const StreamSender& sender : *senders) peers |= sender.undelivered();
  for (const Credits& credits : credits_) peers |= credits.flow->has_delivered() ? 0 : only(credits.peer);
  return peers;
}

}  // namespace tutti::detail
