// Any packets in a mailbox, and what a tunnel makes of them.

#include "lib/network/mailbox.hpp"
#include "lib/network/tunnel.hpp"
#include "test/fuzz/fuzz.hpp"

namespace tutti::detail {

void fuzz(Input& input) {
  constexpr int kNodes = 3;
  static const RegisteredMemory control{kControlMemory, std::make_shared<ControlRegion>(kNodes)};
  static const LinkStateTable states{{}, 0, kNodes};
  // On the heap, so that the sanitizer guards its ends.
  Bytes part(4096);
  MemoryTable memories;
  memories.add(0, part);
  Tunnel tunnel{memories, 0, 1};
  Mailbox mailbox{control, states, 0, 1, 0};
  const std::span inbound = control.region().inbound();
  tunnel.post({&control, control.region().outbound().first(input.below(200) * 512), 0, 0, 1});
  head_of<ControlHead>(inbound).mailboxes[1][0].written = input.take<std::uint16_t>();
  const std::span ring = inbound.subspan(kControlHeadBytes, 512);
  std::ranges::fill(ring, std::byte{}), std::ranges::copy(input.bytes(ring.size()), ring.begin());
  mailbox.receive(tunnel, [&](const Packet& packet) {
    require(packet.head.from < kNodes && packet.head.to < kNodes, "a packet names nodes");
    if (packet.head.kind != Packet::Kind::link_state) tunnel.take(packet, [](auto) {});
    while (tunnel.next()) continue;
  });
}

}  // namespace tutti::detail
