// A communicator's regions, as tutti/detail/protocol/layout.hpp lays them out.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/transport/region.hpp"
#include "tutti/detail/platform/pack.hpp"
#include "tutti/detail/protocol/layout.hpp"

namespace tutti::detail {

struct GroupRegion : Region {
  using Region::Region;

  OutboundHead& outbound_head() const { return head_of<OutboundHead>(outbound()); }
  InboundHead& inbound_head() const { return head_of<InboundHead>(inbound()); }
};

struct RmaRegion : Region {
  RmaRegion(int size, std::size_t window_bytes)
      : Region(windows_offset(size), windows_offset(size) + round_up<std::size_t>(window_bytes, kLineBytes)) {}

  RmaOutboundHead& outbound_head() const { return head_of<RmaOutboundHead>(outbound()); }
  RmaInboundHead& inbound_head() const { return head_of<RmaInboundHead>(inbound()); }
};

}  // namespace tutti::detail
