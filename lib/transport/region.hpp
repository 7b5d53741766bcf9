#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "lib/base/mapping.hpp"
#include "lib/base/shared_word.hpp"
#include "tutti/detail/protocol/limits.hpp"

namespace tutti::detail {

/// Host memory that puts go from and to. The ranks that share it may write its inbound part alone, which has
/// the same size on all.
class Region {
 public:
  /// Only memory that no peer maps is likely to get huge pages.
  Region(std::size_t outbound_bytes, std::size_t inbound_bytes, bool peers_map_it = true)
      : file_(peers_map_it ? make_memory_file(inbound_bytes, "tutti") : Fd{}),
        outbound_(outbound_bytes),
        inbound_(file_, inbound_bytes) {}

  std::span<std::byte> outbound() const { return outbound_.bytes(); }
  std::span<std::byte> inbound() const { return inbound_.bytes(); }
  std::size_t bytes() const { return outbound().size() + inbound().size(); }

  /// What peers on this machine map to reach the inbound part. It can be taken once.
  Fd take_file() { return std::move(file_); }
  void map_peer(int rank, const Fd& file) { peers_[rank].emplace(file, inbound().size()); }
  /// A peer's inbound part. Empty unless it is mapped.
  std::span<std::byte> mapped(int rank) const {
    const std::optional<Mapping>& peer = peers_[rank];
    return peer ? peer->bytes() : std::span<std::byte>{};
  }

 private:
  Fd file_;
  Mapping outbound_, inbound_;
  std::array<std::optional<Mapping>, kMaxRanks> peers_;
};

/// The struct at the start of a part.
template <class Head>
Head& head_of(std::span<std::byte> part) {
  return *reinterpret_cast<Head*>(part.data());
}

/// A sender's cell in the stripe at `index` of those that start at `stripes`.
constexpr std::uint32_t cell_in(std::size_t stripes, std::size_t index, int sender) {
  return stripes + index * sizeof(SignalStripe) + sender * sizeof(std::uint64_t);
}

}  // namespace tutti::detail
