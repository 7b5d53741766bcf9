#include "lib/network/tunnel.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/error.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t kMostInFlight = 16;
constexpr auto kPatience = 100ms;  // doubling, up to three times

}  // namespace

void Tunnel::start(const Put& put) {
  std::size_t done = 0;
  do {
    const std::span data = put.data.subspan(done, std::min<std::size_t>(put.data.size() - done, Letter::kLongestBody));
    const auto target = static_cast<std::uint32_t>(put.target + done);
    done += data.size();
    // A copy, since a piece whose receipt was lost is sent again when its slot may have been refilled.
    pieces_.push_back({{.kind = Letter::Kind::piece,
                        .from = rank_,
                        .to = peer_,
                        .number = numbered_++,
                        .signal = put.signal,
                        .cell = done == put.data.size() ? put.cell : Put::kNoCell,
                        .target = target},
                       {data.begin(), data.end()}});
  } while (done != put.data.size());
  ends_.push_back(numbered_);
}

std::optional<Letter> Tunnel::next(Time now) {
  if (std::exchange(owes_receipt_, false))
    return Letter{{.kind = Letter::Kind::receipt, .from = rank_, .to = peer_, .number = expected_}};
  if (pieces_.empty()) return std::nullopt;
  if (give_up_at_ && now >= *give_up_at_) rewind(), ++rewinds_, give_up_at_.reset();
  if (!give_up_at_) give_up_at_ = now + kPatience * (1 << std::min(rewinds_, 3));
  if (in_flight_ == std::min(pieces_.size(), kMostInFlight)) return std::nullopt;
  return pieces_[in_flight_++];
}

void Tunnel::take(const Letter& letter) {
  const Letter::Head& head = letter.head;
  if (head.kind == Letter::Kind::receipt) {
    for (; !pieces_.empty() && pieces_.front().head.number < head.number; pieces_.pop_front())
      in_flight_ -= in_flight_ != 0, rewinds_ = 0, give_up_at_.reset();
    for (; !ends_.empty() && ends_.front() <= head.number; ends_.pop_front()) finish_put();
    return;
  }
  owes_receipt_ = true;
  if (head.number != expected_) return;
  const std::span inbound = region_.inbound();
  if (!fits(inbound, head.target, letter.body.size(), head.cell))
    fail("rank {} sent a put that lies outside the region", peer_);
  std::copy_n(letter.body.data(), letter.body.size(), inbound.data() + head.target);
  publish(inbound, head.cell, head.signal);
  ++expected_;
}

}  // namespace tutti::detail
