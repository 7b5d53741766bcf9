#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "lib/base/mapping.hpp"
#include "lib/transport/connection.hpp"
#include "tutti/detail/platform/pack.hpp"
#include "tutti/detail/protocol/layout.hpp"

namespace tutti::detail {

/// A word of a region, as the host shares it with kernels, NICs and peers.
inline std::atomic_ref<std::uint64_t> shared(std::uint64_t& word) { return std::atomic_ref{word}; }
inline std::uint64_t acquire(std::uint64_t& word) { return shared(word).load(std::memory_order_acquire); }
inline void release(std::uint64_t& word, std::uint64_t value) { shared(word).store(value, std::memory_order_release); }

/// Whether a put that a peer has described stays within the inbound part.
inline bool fits(std::span<std::byte> inbound, std::uint32_t target, std::uint64_t bytes, std::uint32_t cell) {
  return target <= inbound.size() && bytes <= inbound.size() - target &&
         (cell == Put::kNoCell || (cell % sizeof(std::uint64_t) == 0 && cell < inbound.size()));
}

inline std::uint64_t& word_at(std::span<std::byte> part, std::uint32_t offset) {
  return *reinterpret_cast<std::uint64_t*>(&part[offset]);
}

/// How a software transport ends a put, once the data is in place.
inline void publish(std::span<std::byte> inbound, std::uint32_t cell, std::uint64_t signal) {
  if (cell != Put::kNoCell) release(word_at(inbound, cell), signal);
}

inline std::size_t inbound_bytes(int size, std::size_t window_bytes) {
  return part_bytes(size) + round_up<std::size_t>(window_bytes, kLineBytes);
}

/// Owns a rank's region. tutti/detail/protocol/layout.hpp has the layout.
class Region {
 public:
  /// Every signal cell starts as if its writer had sent `first_sequence`.
  Region(int size, std::uint64_t first_sequence, std::size_t window_bytes = 0)
      : file_(make_memory_file(inbound_bytes(size, window_bytes), "tutti")),
        outbound_(part_bytes(size)),
        inbound_(file_, inbound_bytes(size, window_bytes)) {
    for (SignalStripe& stripe : inbound_head().stripes)
      for (std::uint64_t& cell : stripe.from) cell = first_sequence;
  }

  std::span<std::byte> outbound() const { return outbound_.bytes(); }
  std::span<std::byte> inbound() const { return inbound_.bytes(); }
  OutboundHead& outbound_head() const { return *reinterpret_cast<OutboundHead*>(outbound_.data()); }
  InboundHead& inbound_head() const { return *reinterpret_cast<InboundHead*>(inbound_.data()); }
  /// What a peer on this machine maps to reach the inbound part.
  const Fd& inbound_file() const { return file_; }

 private:
  Fd file_;
  Mapping outbound_, inbound_;
};

/// The signal in a peer's farewell cell. To `failed` is added the path that has brought the cause.
enum class Farewell : std::uint64_t { none, closed, failed };

inline Farewell farewell_of(const Region& region, int peer) {
  return std::min(static_cast<Farewell>(acquire(region.inbound_head().farewells.from[peer])), Farewell::failed);
}

/// Of a peer that has failed.
inline std::string_view cause_of(const Region& region, int peer) {
  InboundHead& head = region.inbound_head();
  const std::uint64_t path = acquire(head.farewells.from[peer]) - static_cast<std::uint64_t>(Farewell::failed);
  const char* cause = head.notes[peer].causes[path % kMaxPaths];
  return {cause, strnlen(cause, kCauseBytes)};
}

// Where things lie in a peer's inbound part.

/// A sender's cell in the stripe at `index` of those that start at `stripes`.
constexpr std::uint32_t cell_in(std::size_t stripes, std::size_t index, int sender) {
  return stripes + index * sizeof(SignalStripe) + sender * sizeof(std::uint64_t);
}
constexpr std::uint32_t signal_cell(int context, int sender) {
  return cell_in(offsetof(InboundHead, stripes), context, sender);
}
constexpr std::uint32_t farewell_cell(int sender) { return cell_in(offsetof(InboundHead, farewells), 0, sender); }
constexpr std::uint32_t heartbeat_cell(int sender) { return cell_in(offsetof(InboundHead, heartbeats), 0, sender); }
constexpr std::uint32_t note_place(int sender) { return offsetof(InboundHead, notes) + sender * sizeof(Note); }

inline Put closing_put(int sender, const Note& note) {
  return {std::as_bytes(std::span{note.sequences}), note_place(sender), farewell_cell(sender),
          static_cast<std::uint64_t>(Farewell::closed)};
}

inline Put failure_put(int sender, std::uint32_t path, const Note& note) {
  const std::uint32_t place = note_place(sender) + offsetof(Note, causes) + path * kCauseBytes;
  return {std::as_bytes(std::span{note.causes[0]}), place, farewell_cell(sender),
          static_cast<std::uint64_t>(Farewell::failed) + path};
}

}  // namespace tutti::detail
