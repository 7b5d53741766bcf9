#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "lib/transport/region.hpp"

namespace tutti::detail {

/// What one proxy sends another.
struct Letter {
  enum class Kind : std::uint32_t { bulletin, piece, receipt };

  /// What precedes the body on the wire.
  struct Head {
    Kind kind;
    std::uint32_t from, to;
    std::uint32_t hops_left = kMaxRanks;  // ranks may disagree about the routes for a while
    std::uint64_t number = 0;             // of a piece; in a receipt, of the next that is expected
    std::uint64_t signal = 0;             // a piece is part of a put
    std::uint32_t cell = 0, target = 0;
    std::uint64_t bytes = 0;
    std::uint64_t tenant = 0;  // the communicator that it belongs to, if that was split off this one
  };
  static_assert(sizeof(Head) == 56);

  static constexpr std::uint32_t kBytes = 32 << 10;
  static constexpr std::uint32_t kLongestBody = kBytes - sizeof(Head);

  Head head;
  std::vector<std::byte> body{};
};

/// Letters both ways on one path. The reader always empties it at once, so it can be full only for a moment.
class Mailbox {
 public:
  Mailbox(const Region& region, int rank, int peer, int path, int size);

  bool has_room() const { return written_ - acquire(cells_.read) < kLetters; }
  bool has_letters() const { return acquire(cells_.written) != read_; }
  void send(Connection& connection, const Letter& letter);
  /// Hands over what has arrived. Throws Error if that is malformed.
  void receive(Connection& connection, const std::function<void(Letter)>& take);

  /// Writes full-size packets that mean nothing. Only before the first letter.
  void probe(Connection& connection) const { connection.post({outgoing_.first(Letter::kBytes), target_}); }
  /// Tells the peer that nothing more will be read or written here.
  void leave(Connection& connection) const { connection.post({{}, 0, cell_ + kReadCell, kLeft}); }
  bool peer_has_left() const { return acquire(cells_.read) == kLeft; }
  /// For a new connection. The old one must be destroyed.
  void reset();

 private:
  static constexpr std::uint64_t kLetters = kMailboxBytes / Letter::kBytes;
  static constexpr std::uint64_t kLeft = ~std::uint64_t{0};
  static constexpr std::uint32_t kReadCell = offsetof(MailCells, read);

  int peer_, size_;
  std::span<std::byte> outgoing_, incoming_;
  MailCells& cells_;
  std::uint32_t target_, cell_;  // in the peer's region
  std::uint64_t written_ = 0, read_ = 0;
};

}  // namespace tutti::detail
