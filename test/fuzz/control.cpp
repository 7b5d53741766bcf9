// Any letters in a mailbox, and what a tunnel makes of them.

#include "lib/network/tunnel.hpp"
#include "test/fuzz/fuzz.hpp"

namespace tutti::detail {

void fuzz(Input& input) {
  constexpr int kSize = 3;
  static const Region region{kSize, 0};
  Tunnel tunnel{region, 0, 1};
  Mailbox mailbox{region, 0, 1, 0, kSize};
  tunnel.post({region.outbound().first(input.below(200) * kLineBytes * 4), kHeadBytes, signal_cell(0, 0), 1});
  region.inbound_head().mail[1][0].written = input.below(6);
  for (std::uint32_t place = 0; place < kMailboxBytes; place += Letter::kBytes)
    std::ranges::copy(input.take<std::array<std::byte, sizeof(Letter::Head)>>(),
                      &region.inbound()[mailbox_offset(1, 0, kSize) + place]);
  mailbox.receive(tunnel, [&](const Letter& letter) {
    require(letter.head.from < kSize && letter.head.to < kSize, "a letter names ranks");
    if (letter.head.kind != Letter::Kind::bulletin) tunnel.take(letter);
    while (tunnel.next(Time{})) {
    }
  });
}

}  // namespace tutti::detail
