// Any bytes on a TCP connection, cut anywhere.

#include "lib/transport/tcp.hpp"

#include <vector>

#include "lib/base/socket.hpp"
#include "test/fuzz/fuzz.hpp"

namespace tutti::detail {

void fuzz(Input& input) {
  // On the heap rather than in a Region, so that the sanitizer guards its ends.
  std::vector<std::byte> inbound(4096);
  auto [sender, receiver] = socket_pair();
  MemoryTable memories;
  memories.add(0, inbound);
  TcpConnection connection{"fuzz", std::move(receiver), memories};
  while (!input.empty() && !connection.broken()) {
    write_all(sender, input.bytes(1 + input.take<std::uint8_t>()), Clock::now());
    connection.progress();
  }
}

}  // namespace tutti::detail
