// What engines know of every process: its queue pairs, its regions and the cables it pulled.
//
// Engines read these tables without locks. An owner withdraws an entry's number, then waits in quiesce() for the
// writes that may have seen it.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "verbs.hpp"

namespace nic {

constexpr std::size_t kMaxDevices = 255;

/// Maps the file that SOFTNIC_FABRIC names, or falls back on private memory. No context may be open.
void attach_fabric();

/// This process, as of attach_fabric().
pid_t self();

bool is_dead(pid_t process);

/// Returns once no write that began before the call can touch memory any more.
void quiesce();

struct alignas(64) Entry {
  std::atomic<pid_t> owner;
  std::atomic<std::uint32_t> number;  // 0 unless published
};

/// Numbers count up and pick their slot, so a stale one finds nothing until all 24 bits have wrapped.
template <class T, std::size_t Slots>
struct Table {
  std::atomic<std::uint32_t> last_number;
  std::array<T, Slots> entries;

  T* find(std::uint32_t number) {
    T& entry = entries[number % Slots];
    return number && entry.number == number ? &entry : nullptr;
  }

  /// Fills and publishes a slot that is free or whose owner died. Null if there is none.
  template <class Fill>
  T* claim(Fill fill) {
    for (std::size_t tries = 0; tries < Slots; ++tries) {
      const std::uint32_t number = ++last_number & 0xffffff;
      T& entry = entries[number % Slots];
      std::uint32_t stale = entry.number;
      pid_t owner = entry.owner;
      if (!number || owner == self() || (owner && !is_dead(owner))) continue;
      if (!entry.number.compare_exchange_strong(stale, 0)) continue;
      if (owner) quiesce();  // no engine may take the dead owner's pointers for this process's
      if (!entry.owner.compare_exchange_strong(owner, self())) continue;
      fill(entry);
      entry.number = number;
      return &entry;
    }
    return nullptr;
  }

  void retire(T& entry) {
    entry.number = 0;
    quiesce();
    entry.owner = 0;
  }
};

struct RegionEntry : Entry {
  const ibv_pd* pd;
  std::uint64_t address, bytes;
  unsigned access;
};

/// A GID, or on InfiniBand the GID that ends in a LID.
using Address = std::array<std::uint8_t, 16>;

/// What a queue pair is told on its way to RTR.
struct Path {
  Address source, destination;
  bool is_v1;
  bool routable;  // false between IPv4 and IPv6, or if the node in the middle does not pass such packets on
  bool forwarded;
  std::uint8_t in, out;  // the devices in the middle
  std::uint32_t peer_number, receive_psn, mtu;
};

struct QueuePair;

struct QueuePairEntry : Entry {
  QueuePair* object;  // in the owner's address space, like `pd`
  const ibv_pd* pd;
  std::size_t device;
  std::atomic<unsigned> access;
  std::atomic<ibv_qp_state> state;
  Path path;  // published by `state`

  bool receives() const {
    const ibv_qp_state now = state;
    return now == IBV_QPS_RTR || now == IBV_QPS_RTS;
  }
};

struct EngineEntry : Entry {
  std::atomic<pid_t> thread;
  std::atomic<std::uint64_t> epoch;  // odd during a write
  iovec target;                      // the kernel reads it from here, so that quiesce() can cancel the write
};

/// Marks an engine as inside a write: entries that it finds meanwhile stay valid.
class Writing {
 public:
  Writing(EngineEntry& engine, void* target, std::size_t bytes) : epoch_{engine.epoch} {
    engine.target.iov_base = target;
    std::atomic_ref{engine.target.iov_len}.store(bytes, std::memory_order_relaxed);
    ++epoch_;  // sequentially consistent: either quiesce() sees this, or the engine sees what was withdrawn
  }
  Writing(const Writing&) = delete;
  Writing& operator=(const Writing&) = delete;
  ~Writing() { epoch_.store(epoch_.load(std::memory_order_relaxed) + 1, std::memory_order_release); }

 private:
  std::atomic<std::uint64_t>& epoch_;
};

/// All zeros is the empty state.
struct Fabric {
  Table<QueuePairEntry, 8192> queue_pairs;
  Table<RegionEntry, 8192> regions;
  Table<EngineEntry, 512> engines;
  std::array<std::atomic<pid_t>, kMaxDevices> cable_pulled_by;
};

Fabric& fabric();

}  // namespace nic
