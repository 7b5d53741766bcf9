#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "lib/transport/connection.hpp"

namespace tutti::detail {

/// The puts of users' kernels and of send on one path: in order, and with the effect of once each, whatever becomes of
/// the carrier.
///
/// A peer that has seen a signal may reuse the memory behind it, so no earlier data may be sent again. Therefore each
/// signal is preceded by a mark, its piece's number, and the mark is what the peer reports when a carrier has died.
class ReplayLog {
 public:
  /// Returns the number of the put's last piece.
  std::uint64_t push(Put put);

  /// Posts what is new, as far as there is room. Without a `mark_cell`, the carrier must be one that is never replaced.
  void send(Connection& carrier, std::uint32_t mark_cell);

  /// The number up to which puts are done with their data.
  std::uint64_t finished(const Connection* carrier);
  bool idle() const { return entries_.empty(); }
  bool holds_puts() const { return sent_ != entries_.size(); }

  /// Before the carrier changes. It has delivered everything, unless there is a `mark` that the peer has reported.
  void settle(std::optional<std::uint64_t> mark);

 private:
  struct Entry {
    Put put;
    std::uint64_t posted = 0;  // the carrier's count once this was
  };

  void drop_first();

  std::deque<Entry> entries_;  // unfinished
  std::size_t sent_ = 0;       // of those
  std::size_t sent_bytes_ = 0;
  std::uint64_t finished_ = 0;
};

}  // namespace tutti::detail
