#include "sdma/engine.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <utility>

#include "sdma/memory.hpp"

namespace softsdma {

using namespace std::chrono_literals;

Engine::Engine(std::span<const std::uint32_t> ring, Registers& registers, Behaviour behaviour)
    : ring_(ring), registers_(registers), behaviour_(std::move(behaviour)) {
  if (behaviour_.defect != "stuck") thread_ = std::jthread{[this](const std::stop_token& stop) { serve(stop); }};
}

void Engine::serve(const std::stop_token& stop) try {
  std::minstd_rand random{std::random_device{}()};
  for (auto nap = 0us; !stop.stop_requested(); std::this_thread::sleep_for(nap)) {
    hear_doorbell();
    nap = waiting_.empty() ? std::min(nap + 10us, 2000us) : 0us;
    if (!waiting_.empty()) std::this_thread::sleep_for(behaviour_.lag * (random() % 101) / 100);
    while (!waiting_.empty()) run_next();
    if (held_back_) std::this_thread::sleep_for(1ms), carry_out(*std::exchange(held_back_, {}));
  }
} catch (const Refusal& refusal) {
  fmt::print(stderr, "the stand-in SDMA engine refuses: {}\n", refusal.what());
  std::abort();
}

void Engine::hear_doorbell() {
  const std::uint64_t rung = std::atomic_ref{registers_.doorbell}.load(std::memory_order_acquire);
  const std::uint64_t known = read_ + waiting_.size();
  require(rung % 4 == 0, "the doorbell's {} is no whole number of dwords", rung);
  require(rung / 4 >= known, "the doorbell went back from {} to {}", known * 4, rung);
  require(rung / 4 - read_ < ring_.size(), "the doorbell's {} is a ring ahead of the read pointer", rung);
  // The driver reads that one when it puts the queue back on an engine.
  require(std::atomic_ref{registers_.write_pointer}.load() >= rung, "the doorbell rang before the write pointer moved");
  for (std::uint64_t at = known; at < rung / 4; ++at) waiting_.push_back(ring_[at % ring_.size()]);
}

void Engine::run_next() {
  const std::span rest = ring_.subspan(read_ % ring_.size());
  const Packet packet = parse(rest.first(std::min(rest.size(), waiting_.size())));
  require(std::equal(rest.begin(), rest.begin() + packet.dwords, waiting_.begin()),
          "a packet changed after its doorbell");
  if (behaviour_.defect == "late-data" && packet.bytes >= 4096) {  // set-up's trial is shorter
    if (held_back_) carry_out(*held_back_);
    held_back_ = packet;
  } else {
    carry_out(packet);
  }
  waiting_.erase(waiting_.begin(), waiting_.begin() + packet.dwords), read_ += packet.dwords;
  std::atomic_ref{registers_.read_pointer}.store(read_ * 4);
}

void Engine::carry_out(const Packet& packet) const {
  const std::string& defect = behaviour_.defect;
  if (packet.kind == Packet::Kind::copy)
    copy(std::bit_cast<void*>(packet.to), std::bit_cast<void*>(packet.from), packet.bytes - (defect == "short-copies"));
  if (packet.kind == Packet::Kind::add && defect != "no-atomics")
    std::atomic_ref{*std::bit_cast<std::uint64_t*>(packet.to)}.fetch_add(
        defect == "short-atomics" ? static_cast<std::uint32_t>(packet.amount) : packet.amount);
}

}  // namespace softsdma
