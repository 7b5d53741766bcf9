// A queue of one of an AMD GPU's copy engines (SDMA), which kernels fill and ring with no help from the host. The idea
// is from RCCL's Anvil back end. The packets are those of SDMA 4.4, in gfx90a, gfx942 and gfx950.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/platform/pack.hpp"

namespace tutti::detail::sdma {

/// Eight dwords. Every packet gets as many, so none straddles the ring's end, and one addition reserves room.
struct Packet {
  std::uint64_t words[4];
};

/// What ROCm's runtime splits copies at: just under what a count of 22 bits allows, and a multiple of 32.
inline constexpr std::uint32_t kLongestCopy = 0x3f'ffe0;

TUTTI_DEVICE std::uint64_t address_of(const void* memory) { return reinterpret_cast<std::uintptr_t>(memory); }

/// A NOP, which is a dword of zeros, and a linear copy: header, count less one, no byte swaps, source, destination.
TUTTI_DEVICE Packet copy_packet(std::byte* to, const std::byte* from, std::uint32_t bytes) {
  constexpr std::uint64_t kLinearCopy = 1;
  return {{kLinearCopy << 32, bytes - 1, address_of(from), address_of(to)}};
}

/// An atomic: header, address, operand, and three dwords that only a comparison uses.
TUTTI_DEVICE Packet add_packet(std::uint64_t* cell, std::uint64_t amount) {
  constexpr std::uint64_t kAtomicAdd64 = 10 | 47 << 25;
  return {{kAtomicAdd64 | address_of(cell) << 32, address_of(cell) >> 32 | amount << 32, amount >> 32, 0}};
}

/// Lies in the device's memory. Positions count packets, and never wrap.
struct Queue {
  Packet* ring;
  std::uint64_t* write_pointer;  // in bytes, as is the doorbell
  std::uint64_t* doorbell;
  std::uint64_t* done;     // the engine adds to it
  std::uint64_t capacity;  // a power of two
  std::uint64_t rung;      // how far the doorbell has been rung
};

/// The engine does these in order. Any of them may be left out.
struct Work {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  std::uint32_t bytes = 0;
  std::uint64_t* signal = nullptr;
  std::uint64_t amount = 0;
  std::uint64_t* counter = nullptr;
};

/// One thread's packets on their way into a queue that many share. The last of them raises `Queue::done` to their end.
template <class P>
class Submission {
 public:
  /// Reserves their place. `taken` is the position up to which that has been done.
  TUTTI_DEVICE Submission(Queue& queue, std::uint64_t* taken, const Work& work)
      : queue_(queue), work_(work), first_(P::fetch_add(taken, packets())) {}

  /// Does what it can, and says whether the engine has been told. It never waits, so threads in lockstep can take
  /// turns. `is_done(position)` tells whether `Queue::done` has got there.
  template <class IsDone>
  TUTTI_DEVICE bool advance(IsDone is_done) {
    const std::uint64_t end = first_ + packets();
    if (!is_written_) {
      if (end + kSlack > queue_.capacity && !is_done(end + kSlack - queue_.capacity)) return false;
      write(), is_written_ = true;
    }
    // The engine runs whatever lies before the doorbell's value, so doorbells go in the order of the reservations.
    if (P::load_acquire(&queue_.rung) != first_) return false;
    P::store_release(queue_.write_pointer, end * sizeof(Packet));
    P::store_release(queue_.doorbell, end * sizeof(Packet));
    return P::store_release(&queue_.rung, end), true;
  }

 private:
  /// The engine's read pointer may still be on the packet that raised `done`, and a full ring would look empty.
  static constexpr std::uint64_t kSlack = 2;

  TUTTI_DEVICE std::uint32_t packets() const {
    return (work_.bytes + kLongestCopy - 1) / kLongestCopy + (work_.signal != nullptr) + (work_.counter != nullptr) + 1;
  }

  TUTTI_DEVICE void write() const {
    std::uint64_t position = first_;
    const auto append = [&](const Packet& packet) {
      Packet& place = queue_.ring[position++ & (queue_.capacity - 1)];
      TUTTI_UNROLL
      for (int word = 0; word < 4; ++word) P::store_relaxed(&place.words[word], packet.words[word]);
    };
    for (std::uint32_t at = 0; at < work_.bytes; at += kLongestCopy)
      append(copy_packet(work_.to + at, work_.from + at, least(work_.bytes - at, kLongestCopy)));
    if (work_.signal) append(add_packet(work_.signal, work_.amount));
    if (work_.counter) append(add_packet(work_.counter, 1));
    append(add_packet(queue_.done, packets()));
  }

  Queue& queue_;
  Work work_;
  std::uint64_t first_;
  bool is_written_ = false;
};

}  // namespace tutti::detail::sdma
