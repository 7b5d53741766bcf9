#include "chaos.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <vector>

#include "cpu.hpp"
#include "hardware.hpp"
#include "queues.hpp"

namespace nic {
namespace {

constexpr double kMostLateNs = 2e6;
constexpr double kResendNs = 1e6;
constexpr double kMostPauseNs = 5e6;
constexpr std::chrono::microseconds kHalfLanded{20};
constexpr std::uint64_t kWordBytes = 8;
constexpr double kLeastLingerNs = 20e6;
constexpr double kMostLingerNs = 150e6;

// Relaxed throughout: an order made here would hide the caller's races from ThreadSanitizer.
constexpr auto kRelaxed = std::memory_order_relaxed;
std::atomic<std::uint64_t> seed, throws;
std::atomic<double> late_writes, lost_writes, late_acks, pauses, scrambled_writes;

/// SplitMix64, which costs nothing to seed.
class Dice {
 public:
  explicit Dice(std::initializer_list<std::uint64_t> keys) {
    for (const std::uint64_t key : keys) state_ = next() ^ key;
  }

  double up_to(double most) { return most * static_cast<double>(next() >> 11) * 0x1p-53; }
  std::size_t below(std::size_t bound) { return next() % bound; }
  bool hits(const std::atomic<double>& chance) { return up_to(1) < chance.load(kRelaxed); }

 private:
  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  std::uint64_t state_ = seed.load(kRelaxed);
};

enum Subject : std::uint64_t { kWrite, kAck, kScramble, kOrder };

Dice dice_for(Subject subject, const QueuePair& qp, const Write& write) {
  return Dice{subject, adapter_of(qp.context).index, qp.route.peer ? qp.route.peer->index : 0, write.sequence};
}

Dice next_dice() { return Dice{throws.fetch_add(1, kRelaxed)}; }

/// Lands what a write has for the aligned word at address `word`.
void land_word(const Write& write, std::uint64_t word) {
  const std::size_t at = std::max(word, write.target) - write.target;
  const std::size_t bytes = std::min<std::size_t>(word + kWordBytes - write.target, write.bytes) - at;
  if (bytes == kWordBytes) {
    std::uint64_t value = 0;
    std::memcpy(&value, write.from() + at, sizeof value);
    store_word_unseen(write.to() + at, value);
  } else {
    std::memcpy(write.to() + at, write.from() + at, bytes);
  }
}

}  // namespace

double write_delay_ns(const QueuePair& qp, const Write& write) {
  Dice dice = dice_for(kWrite, qp, write);
  const double held_ns = dice.hits(late_writes) ? dice.up_to(kMostLateNs) : 0;
  return held_ns + (dice.hits(lost_writes) ? kResendNs : 0);
}

double ack_delay_ns(const QueuePair& qp, const Write& write) {
  Dice dice = dice_for(kAck, qp, write);
  return dice.hits(late_acks) ? dice.up_to(kMostLateNs) : 0;
}

// A single word has no order to lose, and may be a signal, which takes a release store.
bool is_scrambled(const QueuePair& receiver, const Write& write) {
  return write.bytes > kWordBytes && dice_for(kScramble, receiver, write).hits(scrambled_writes);
}

void land_scrambled(const QueuePair& receiver, const Write& write) {
  std::vector<std::uint64_t> words;
  for (auto word = write.target / kWordBytes * kWordBytes; word < write.target + write.bytes; word += kWordBytes)
    words.push_back(word);
  Dice dice = dice_for(kOrder, receiver, write);
  const std::size_t left_at_pause = 1 + dice.below(words.size() - 1);
  for (; !words.empty(); words.pop_back()) {
    // A yield might not hand the core to a reader.
    if (words.size() == left_at_pause) std::this_thread::sleep_for(kHalfLanded);
    std::swap(words[dice.below(words.size())], words.back());
    land_word(write, words.back());
  }
}

double linger_ns() { return kLeastLingerNs + next_dice().up_to(kMostLingerNs - kLeastLingerNs); }

void maybe_pause() {
  Dice dice = next_dice();
  if (dice.hits(pauses))
    std::this_thread::sleep_for(std::chrono::duration<double, std::nano>{dice.up_to(kMostPauseNs)});
}

}  // namespace nic

void softnic::set_chaos(const Chaos& chaos) {
  using namespace nic;
  seed.store(chaos.seed, kRelaxed);
  throws.store(0, kRelaxed);
  late_writes.store(chaos.late_writes, kRelaxed);
  lost_writes.store(chaos.lost_writes, kRelaxed);
  late_acks.store(chaos.late_acks, kRelaxed);
  pauses.store(chaos.pauses, kRelaxed);
  scrambled_writes.store(chaos.scrambled_writes, kRelaxed);
  any_chaos.store(chaos.late_writes + chaos.lost_writes + chaos.late_acks + chaos.pauses + chaos.scrambled_writes > 0,
                  kRelaxed);
}
