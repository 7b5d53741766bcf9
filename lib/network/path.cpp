#include "lib/network/path.hpp"

#include "lib/base/error.hpp"

namespace tutti::detail {
namespace {

/// Enough to fill any wire. More would only make other flows queue behind it, and a tunnel hold copies of it.
constexpr std::size_t kMostBytesOnPath = 2 << 20;

}  // namespace

void Path::submit(const Entry& entry) {
  log_.push_back(entry);
  ++entry.flow->on_path_, entry.flow->bytes_on_path_ += entry.put.data.size();
  if (!is_paused_) post(log_.back());
}

void Path::post(Entry& entry) {
  active_->post(entry.put);
  entry.posted = active_->posted(), ++in_flight_;
  entry.flow->traffic_.by_path[link_].count(entry.put.data.size(), entry.put.saved);
}

void Path::retire() {
  while (in_flight_ != 0 && active_ && log_.front().posted <= active_->finished()) retire_first();
}

void Path::retire_first() {
  const Entry entry = log_.front();
  log_.pop_front(), --in_flight_;
  entry.flow->finish(entry.put);
}

std::vector<ArrivalProof> Path::proofs() const {
  std::vector<ArrivalProof> proofs;
  for (std::uint32_t index = 0; index < in_flight_; ++index)
    if (const Entry& entry = log_[index]; entry.is_proof && entry.put.cell != Put::kNoCell)
      proofs.push_back({entry.put.memory->id(), entry.put.signal, entry.put.cell, index + 1});
  return proofs;
}

void Path::rewind(std::size_t landed) {
  if (landed > in_flight_) fail("a peer reports {} puts where {} were sent", landed, in_flight_);
  while (landed-- > 0) retire_first();
  in_flight_ = 0;
}

void Path::resume_on(Connection& connection, int link) {
  active_ = &connection, link_ = link, is_paused_ = false;
  for (Entry& entry : log_) post(entry);
}

void Path::abandon() {
  is_paused_ = is_abandoned_ = true, active_ = nullptr, in_flight_ = 0;
  for (; !log_.empty(); log_.pop_front()) log_.front().flow->shut(), log_.front().flow->on_path_ = 0;
}

std::uint64_t Flow::push(Put put, bool is_proof) {
  for (; put.data.size() > kLongestWrite; put.data = put.data.subspan(kLongestWrite), put.target += kLongestWrite)
    enqueue({{put.memory, put.data.first(kLongestWrite), put.target}, this, false});
  if (!put.data.empty() || put.cell != Put::kNoCell) enqueue({put, this, is_proof});
  return pushed_;
}

void Flow::enqueue(const Path::Entry& entry) {
  ++pushed_;
  if (is_shut_ || path_.is_abandoned_) return;
  waiting_.empty() && bytes_on_path_ < kMostBytesOnPath ? path_.submit(entry) : waiting_.push_back(entry);
}

void Flow::finish(const Put& put) {
  ++finished_, --on_path_, bytes_on_path_ -= put.data.size();
  if (path_.active_) buffered_through_ = path_.active_->bytes_buffered();
  for (; !waiting_.empty() && bytes_on_path_ < kMostBytesOnPath; waiting_.pop_front()) path_.submit(waiting_.front());
}

}  // namespace tutti::detail
