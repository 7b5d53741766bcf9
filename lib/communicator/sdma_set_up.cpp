// Gives each mapped peer an SDMA queue, if one can be made and passes a trial.

#include <algorithm>
#include <map>
#include <thread>

#include "lib/base/bytes.hpp"
#include "lib/base/ranks.hpp"
#include "lib/base/shared_word.hpp"
#include "lib/communicator/device_api.hpp"
#include "lib/communicator/group.hpp"
#include "tutti/detail/platform/host.hpp"

namespace tutti::detail {
namespace {

/// Copies a line to the peer's device buffer and back, and adds to a word in its host memory. It borrows lines of the
/// stripes, which are cleared before they are given out.
class SdmaTrial {
 public:
  SdmaTrial(const SdmaQueue& queue, const Group& group, const RmaRegion& region, const DeviceComm& comm, int peer)
      : queue_(queue),
        sent_(region.outbound().subspan(line_offset(peer, group.size()), kLineBytes)),
        returned_(region.outbound().subspan(line_offset(kMaxRanks + peer, group.size()), kLineBytes)),
        sum_(word_at(region.mapped(peer), line_offset(kMaxRanks + group.rank(), group.size()))),
        done_(region.outbound_head().commands_done[peer][0]) {
    std::ranges::generate(sent_, [next = peer]() mutable { return static_cast<std::byte>(++next); });
    const auto for_engine = [&](std::span<std::byte> own) {
      return comm.outbound + (own.data() - region.outbound().data());
    };
    std::byte* const there = comm.buffers[peer] + line_offset(group.rank(), group.size());
    auto* const sum =
        reinterpret_cast<std::uint64_t*>(comm.inbound[peer] + line_offset(kMaxRanks + group.rank(), group.size()));
    sdma::Queue view = queue.view(comm.done_word(peer, 0));
    std::uint64_t taken = view.rung;
    for (const sdma::Work& work : {sdma::Work{there, for_engine(sent_), kLineBytes},
                                   sdma::Work{for_engine(returned_), there, kLineBytes, sum, kAmount}})
      sdma::Submission<Host>{view, &taken, work}.advance([](std::uint64_t) { return false; });
  }

  /// Throws Error unless it has ended well by then.
  void judge(Time deadline) const {
    while (acquire(done_) != queue_.submitted()) {
      if (Clock::now() >= deadline) fail("a trial copy did not end; the engine needs PCIe atomics");
      std::this_thread::sleep_for(100us);
    }
    if (!std::ranges::equal(sent_, returned_) || acquire(sum_) != kAmount) fail("a trial copy came out wrong");
  }

 private:
  static constexpr std::uint64_t kAmount = 0x0123'4567'89ab'cdef;

  const SdmaQueue& queue_;
  std::span<std::byte> sent_, returned_;
  std::uint64_t &sum_, &done_;
};

}  // namespace

void DeviceApi::make_sdma_queues() {
  const RankSet mapped = group_.view().mapped;
  std::string cause;
  const auto succeeds = [&](const auto& step) {
    try {
      return step(), true;
    } catch (const Error& error) {
      return cause = error.what(), false;
    }
  };

  std::map<int, SdmaTrial> trials;
  succeeds([&] {
    const SdmaNode node = group_.runtime().sdma_node();
    const std::string& library = group_.options().thunk;
    const Thunk thunk = open_thunk(library.empty() ? "libhsakmt.so.1" : library);
    for (const int peer : Ranks{mapped})
      trials.try_emplace(peer, sdma_queues_.try_emplace(peer, thunk, node).first->second, group_, *group_.rma_region_,
                         comm_, peer);
  });
  const Time deadline = std::min(deadline_after(kLateAfter), deadline_after(group_.time_limit()));
  for (const auto& trial : trials) {
    const int peer = trial.first;
    succeeds([&] { trial.second.judge(deadline); }) ? hand_to_kernels(peer) : void(sdma_queues_.erase(peer));
  }

  if (comm_.copied) group_.log_.info("large puts to {} take SDMA queues", name_ranks(comm_.copied));
  if (const RankSet without = mapped & ~comm_.copied)
    group_.log_.warn("puts to {} get no SDMA queue, so kernels store them: {}", name_ranks(without), cause);
}

void DeviceApi::hand_to_kernels(int peer) {
  const sdma::Queue view = sdma_queues_.at(peer).view(comm_.done_word(peer, 0));
  const DeviceState::Queue positions{view.rung, view.rung};
  group_.runtime().fill(reinterpret_cast<std::byte*>(&comm_.state->sdma[peer]), bytes_of(view));
  group_.runtime().fill(reinterpret_cast<std::byte*>(&comm_.state->queues[peer][0]), bytes_of(positions));
  comm_.copied |= only(peer), comm_.copies_by_sdma = true;
}

}  // namespace tutti::detail
