// A platform on which the real kernel templates run under Relacy. The region only lends its addresses: each word in
// use has a shadow, an atomic if it carries order and a variable if it relies on it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tutti/detail/protocol/layout.hpp"

// Last, since it redefines `new`, `delete` and the memory orders.
#include <relacy/relacy.hpp>

namespace tutti::models {

using Word = std::uint64_t;
inline constexpr int kMostRanks = 3;

/// What an atomic is for, so that one order at a time can be weakened.
enum class Role { none, signal, command, other };
inline Role relaxed_release = Role::none;
inline Role relaxed_acquire = Role::none;

/// The shadows of one execution.
class Memory {
 public:
  Memory() { current = this; }
  static inline Memory* current = nullptr;

  void add_atomic(const Word* at, Role role) {
    Atomic& added = atomics_.at(atomic_count_++);
    added.at = at, added.role = role;
    added.value.store(0, rl::mo_relaxed, RL_INFO);
  }

  Word load(const Word* at, rl::memory_order order) {
    Atomic& found = atomic(at);
    return found.value.load(found.role == relaxed_acquire ? rl::mo_relaxed : order, RL_INFO);
  }
  void store(const Word* at, Word value, rl::memory_order order) {
    Atomic& found = atomic(at);
    found.value.store(value, found.role == relaxed_release ? rl::mo_relaxed : order, RL_INFO);
  }
  Word exchange(const Word* at, Word value, rl::memory_order order) {
    return atomic(at).value.exchange(value, order, RL_INFO);
  }

  /// Relacy fails a read that no write precedes, and any two accesses that race.
  Word read(const void* at) { return variable(at)(RL_INFO).load(); }
  void write(const void* at, Word value) { variable(at)(RL_INFO).store(value); }

  /// Kernels fill commands with plain stores, which no platform sees. But threads take turns only at atomics, so what
  /// has changed in a watched field since the last of those was written by the thread that is running.
  template <class Field>
  void watch(const Field* at) {
    watched_.at(watched_count_++) = {at, sizeof(Field), 0};
    write(at, 0);
  }
  void notice_plain_stores() {
    for (int i = 0; i < watched_count_; ++i) {
      Word now = 0;
      std::memcpy(&now, watched_[i].at, watched_[i].bytes);
      if (now != watched_[i].value) write(watched_[i].at, watched_[i].value = now);
    }
  }

 private:
  static constexpr int kCapacity = 128;

  struct Atomic {
    const Word* at = nullptr;
    Role role = Role::other;
    rl::atomic<Word> value;
  };
  struct Variable {
    const void* at = nullptr;
    rl::var<Word> value;
  };
  struct Watched {
    const void* at;
    std::size_t bytes;
    Word value;
  };

  Atomic& atomic(const Word* at) {
    notice_plain_stores();
    int i = 0;
    for (; atomics_[i].at != at; ++i) RL_ASSERT(i + 1 < atomic_count_);
    return atomics_[i];
  }
  rl::var<Word>& variable(const void* at) {
    int i = 0;
    for (; variables_[i].at && variables_[i].at != at; ++i) RL_ASSERT(i + 1 < kCapacity);
    variables_[i].at = at;
    return variables_[i].value;
  }

  std::array<Atomic, kCapacity> atomics_;
  std::array<Variable, kCapacity> variables_;
  std::array<Watched, kCapacity> watched_{};
  int atomic_count_ = 0, watched_count_ = 0;
};

inline Memory& memory() { return *Memory::current; }

/// What the threads of one rank's kernel share.
struct Group {
  Word arrivals[kMostRanks];
  Word shared;
};

/// Who a Relacy thread is.
struct Member {
  Group* group;
  int thread, threads;
  Word barriers;
};
inline Member members[kMostRanks * (kMostRanks + 1)];

/// A group is one thread, as on the host, or has a thread for each rank, as on a GPU.
template <bool kOneThread>
struct Checking {
  static constexpr int kFewestThreads = kOneThread ? 1 : detail::kMaxRanks;
  static constexpr int kLoadsInFlight = 1;
  static constexpr bool kOneGroup = kOneThread;

  static Member& self() { return members[rl::thread_index()]; }
  static int thread() { return self().thread; }
  static int threads() { return self().threads; }

  static bool all(bool value) {
    RL_ASSERT(value);  // no wait may fail, and no header may differ
    if (kOneThread) return true;
    const Word round = ++self().barriers;
    store_release(&self().group->arrivals[thread()], round);
    for (int other = 0; other < threads(); ++other)
      while (other != thread() && load_acquire(&self().group->arrivals[other]) < round) relax(0);
    return true;
  }
  static Word share(Word value) {
    if (thread() == 0) memory().write(&self().group->shared, value);
    all(true);
    return memory().read(&self().group->shared);
  }

  static Word load_relaxed(const Word* at) { return memory().load(at, rl::mo_relaxed); }
  static Word load_acquire(const Word* at) { return memory().load(at, rl::mo_acquire); }
  static void store_relaxed(const Word* at, Word value) { memory().store(at, value, rl::mo_relaxed); }
  static void store_release(const Word* at, Word value) { memory().store(at, value, rl::mo_release); }
  static Word exchange(const Word* at, Word value) { return memory().exchange(at, value, rl::mo_acquire); }
  static void increment(const Word* at) { store_relaxed(at, load_relaxed(at) + 1); }
  static void hand_over(const Word* at, Word value) { store_release(at, value); }

  static int lowest_bit(std::uint32_t bits) { return __builtin_ctz(bits); }
  static void relax(Word) { rl::yield(1, RL_INFO); }

  template <class Value>
  static Value load_slot(const std::byte* from) {
    Value value;
    for (int i = 0; i < Value::kCount; ++i) value.part[i] = memory().read(from + i * sizeof(Word));
    return value;
  }
  template <class Value>
  static void store_slot(std::byte* to, const Value& value) {
    for (int i = 0; i < Value::kCount; ++i) memory().write(to + i * sizeof(Word), value.part[i]);
  }
};

}  // namespace tutti::models
