#pragma once

#include <cstdint>
#include <span>

#include "lib/base/bytes.hpp"
#include "lib/transport/memory_table.hpp"
#include "tutti/detail/platform/pack.hpp"

namespace tutti::detail {

/// What one proxy hands the next.
struct Packet {
  /// The last three are a tunnel's: a fragment of a put or of a message, and the ack of those.
  enum class Kind : std::uint32_t { link_state, put, message, ack };

  /// What precedes the body on the wire.
  struct Head {
    Kind kind;
    std::uint32_t from, to;
    std::uint32_t hops_left = kMaxRanks;  // nodes may disagree about the routes for a while
    std::uint64_t number = 0;             // of a fragment; in an ack, of the next that is expected
    MemoryId memory = 0;
    std::uint64_t signal = 0;
    std::uint32_t cell = 0, target = 0;
    std::uint32_t is_last = 0;  // of its put or message
    std::uint32_t bytes = 0;
    std::uint64_t has_own_tiles = 0;
  };
  static_assert(sizeof(Head) == 64);

  static constexpr std::uint32_t kLongestBody = 32 << 10;
  static constexpr std::uint32_t kMostBytes = sizeof(Head) + kLongestBody;

  /// On the wire, where each starts a cache line.
  std::size_t bytes() const { return round_up(sizeof head + body.size(), sizeof head); }

  Head head;
  std::span<const std::byte> body{};
};

/// One that can outlive the memory that its body came in.
class KeptPacket : public Packet {
 public:
  explicit KeptPacket(const Packet& packet, bool copies = true) : Packet(packet) {
    if (copies) body = copy_ = copy_of(body);
  }
  KeptPacket(const KeptPacket&) = delete;
  KeptPacket& operator=(const KeptPacket&) = delete;

 private:
  Bytes copy_;
};

}  // namespace tutti::detail
