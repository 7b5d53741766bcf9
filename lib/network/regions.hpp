// A communicator's regions, as tutti/detail/protocol/layout.hpp lays them out.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/transport/region.hpp"
#include "tutti/detail/platform/pack.hpp"
#include "tutti/detail/protocol/layout.hpp"

namespace tutti::detail {

struct GroupRegion : Region {
  /// Every signal cell starts as if its writer had sent `first_sequence`.
  GroupRegion(int size, std::uint64_t first_sequence) : Region(part_bytes(size), part_bytes(size)) {
    for (SignalStripe& stripe : inbound_head().stripes)
      for (std::uint64_t& cell : stripe.from) cell = first_sequence;
  }

  OutboundHead& outbound_head() const { return head_of<OutboundHead>(outbound()); }
  InboundHead& inbound_head() const { return head_of<InboundHead>(inbound()); }
};

constexpr std::uint32_t signal_cell(int context, int sender) {
  return cell_in(offsetof(InboundHead, stripes), context, sender);
}

struct RmaRegion : Region {
  RmaRegion(int size, std::size_t window_bytes)
      : Region(windows_offset(size), windows_offset(size) + round_up<std::size_t>(window_bytes, kLineBytes)) {}

  RmaOutboundHead& outbound_head() const { return head_of<RmaOutboundHead>(outbound()); }
  RmaInboundHead& inbound_head() const { return head_of<RmaInboundHead>(inbound()); }
};

}  // namespace tutti::detail
