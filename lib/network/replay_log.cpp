#include "lib/network/replay_log.hpp"

namespace tutti::detail {

namespace {

/// A write must end well within the time in which a silent path is given up.
constexpr std::size_t kLongestPiece = 256 << 10;
/// Enough to fill any wire. More would only make collectives queue behind it, and a tunnel hold copies of it.
constexpr std::size_t kMostBytesInFlight = 2 << 20;

}  // namespace

std::uint64_t ReplayLog::push(Put put) {
  for (; put.data.size() > kLongestPiece; put.data = put.data.subspan(kLongestPiece), put.target += kLongestPiece)
    entries_.push_back({{put.data.first(kLongestPiece), put.target}});
  entries_.push_back({put});
  return finished_ + entries_.size();
}

void ReplayLog::send(Connection& carrier, std::uint32_t mark_cell) {
  for (; sent_ != entries_.size() && sent_bytes_ < kMostBytesInFlight; ++sent_) {
    const Put& put = entries_[sent_].put;
    const bool signals = put.cell != Put::kNoCell;
    if (signals && mark_cell != Put::kNoCell) {
      carrier.post({put.data, put.target, mark_cell, finished_ + sent_ + 1});
      carrier.post({{}, 0, put.cell, put.signal});
    } else if (signals || !put.data.empty()) {
      carrier.post(put);
    }
    entries_[sent_].posted = carrier.posted();
    sent_bytes_ += put.data.size();
  }
}

std::uint64_t ReplayLog::finished(const Connection* carrier) {
  while (carrier && sent_ != 0 && entries_.front().posted <= carrier->finished()) drop_first();
  return finished_;
}

void ReplayLog::settle(std::optional<std::uint64_t> mark) {
  while (sent_ != 0 && (!mark || finished_ + 1 < *mark)) drop_first();
  // The marked put's signal may or may not have landed. It is a running total, so it can land twice.
  if (sent_ != 0 && finished_ + 1 == mark) entries_.front().put.data = {};
  sent_ = sent_bytes_ = 0;
}

void ReplayLog::drop_first() {
  sent_bytes_ -= entries_.front().put.data.size();
  entries_.pop_front();
  --sent_, ++finished_;
}

}  // namespace tutti::detail
