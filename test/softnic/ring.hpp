// The queue behind every work and completion queue.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <thread>
#include <vector>

namespace nic {

/// Many producers, one consumer at a time. A slot's ticket says whose turn it is, so an idle consumer polls one cache
/// line that no producer touches until there is work.
template <class T>
class Ring {  // NOLINT(clang-analyzer-optin.performance.Padding): the two ends must not share a cache line
 public:
  explicit Ring(std::size_t least) : slots_(std::bit_ceil(least)) {
    for (std::uint64_t at = 0; at < capacity(); ++at) slot(at).ticket.store(vacant(at), std::memory_order_relaxed);
  }

  std::size_t capacity() const { return slots_.size(); }

  /// Fills the next slot in place, unless the ring is full.
  template <class Fill>
  bool push(Fill fill) {
    std::uint64_t at = tail_.load(std::memory_order_relaxed);
    do {
      if (slot(at).ticket.load(std::memory_order_acquire) < vacant(at)) return false;
    } while (!tail_.compare_exchange_weak(at, at + 1));
    fill(slot(at).value);
    slot(at).ticket.store(filled(at), std::memory_order_release);
    return true;
  }

  /// No push has even begun. Sequentially consistent with push(), so a consumer may decide to sleep on it.
  bool drained() const { return tail_.load() == head(); }

  T* front() { return peek(head()); }

  void pop() {
    slot(head()).ticket.store(vacant(head() + capacity()), std::memory_order_release);
    head_.store(head() + 1, std::memory_order_relaxed);
  }

  template <class Visit>
  void for_each(Visit visit) {
    for (std::uint64_t at = head(), end = tail_.load(); at < end; ++at)
      if (T* value = peek(at)) visit(*value);
  }

  /// Consumers take turns where there may be several. The flag shares the consumer's own cache line.
  void lock() {
    while (consuming_.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { consuming_.clear(std::memory_order_release); }

 private:
  struct alignas(64) Slot {
    std::atomic<std::uint64_t> ticket;
    T value;
  };

  static std::uint64_t vacant(std::uint64_t at) { return 2 * at; }
  static std::uint64_t filled(std::uint64_t at) { return 2 * at + 1; }
  std::uint64_t head() const { return head_.load(std::memory_order_relaxed); }
  Slot& slot(std::uint64_t at) { return slots_[at & (capacity() - 1)]; }
  T* peek(std::uint64_t at) {
    return slot(at).ticket.load(std::memory_order_acquire) == filled(at) ? &slot(at).value : nullptr;
  }

  std::vector<Slot> slots_;
  alignas(64) std::atomic<std::uint64_t> tail_ = 0;
  alignas(64) std::atomic<std::uint64_t> head_ = 0;
  std::atomic_flag consuming_;
};

}  // namespace nic
