// Regions as connections address them.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "lib/options/peer_map.hpp"
#include "lib/transport/nic.hpp"
#include "lib/transport/region.hpp"

namespace tutti::detail {

/// Names a region on all nodes that share it.
using MemoryId = std::uint64_t;
inline constexpr MemoryId kControlMemory = 0;

/// What a peer's NIC needs in order to write a region's inbound part.
struct RemoteKeys {
  std::uint64_t address = 0;
  std::array<std::uint32_t, kMaxPorts> by_port{};
};

/// A region with its registrations, and the keys of its counterparts. The NICs must outlive it.
class RegisteredMemory {
 public:
  RegisteredMemory(MemoryId id, std::shared_ptr<const Region> region) : id_(id), region_(std::move(region)) {}

  MemoryId id() const { return id_; }
  const Region& region() const { return *region_; }

  /// `port` is the NIC's place among this node's. Doing it again does nothing.
  void register_with(Nic& nic, int port);
  RemoteKeys keys() const;
  /// For reading either part: a relay sends from its inbound one.
  std::uint32_t local_key(int port, const std::byte* source) const {
    const std::span inbound = region_->inbound();
    const auto offset = reinterpret_cast<std::uintptr_t>(source) - reinterpret_cast<std::uintptr_t>(inbound.data());
    return (offset < inbound.size() ? inbound_ : outbound_)[port]->local_key.load(std::memory_order_relaxed);
  }

  void set_keys_of(int node, const RemoteKeys& keys) { remote_[node] = keys; }
  void set_key_of(int node, int port, std::uint32_t key) { remote_[node].by_port[port] = key; }
  const RemoteKeys& keys_of(int node) const { return remote_[node]; }

 private:
  MemoryId id_;
  std::shared_ptr<const Region> region_;
  std::array<std::unique_ptr<Registration>, kMaxPorts> outbound_, inbound_;
  std::array<RemoteKeys, kMaxRanks> remote_{};
};

struct MemoryKey {
  MemoryId memory;
  std::uint64_t remote_key;
};

/// A node's memory by name: for transports on which the proxy lands peers' puts itself, and for keys that change.
class MemoryTable {
 public:
  void add(MemoryId id, std::span<std::byte> inbound) { parts_[id] = inbound; }
  void add(RegisteredMemory& memory) {
    add(memory.id(), memory.region().inbound()), registered_[memory.id()] = &memory;
  }
  void remove(MemoryId id) { parts_.erase(id), registered_.erase(id); }

  /// The part that a peer's put names. Empty if there is none, or if the put does not stay within it.
  std::span<std::byte> part_for(MemoryId id, std::uint32_t target, std::uint64_t bytes, std::uint32_t cell) const;

  std::vector<MemoryKey> own_keys(int port) const;
  /// It ignores memory that this node has no counterpart of.
  void set_key_of(int node, int port, MemoryKey key);

 private:
  std::map<MemoryId, std::span<std::byte>> parts_;
  std::map<MemoryId, RegisteredMemory*> registered_;
};

/// Whether a put that a peer has described stays within a part.
inline bool fits(std::span<std::byte> part, std::uint32_t target, std::uint64_t bytes, std::uint32_t cell) {
  return target <= part.size() && bytes <= part.size() - target &&
         (cell == Put::kNoCell || (cell % sizeof(std::uint64_t) == 0 && cell < part.size()));
}

/// How a software transport ends a put, once the data is in place.
inline void publish(std::span<std::byte> part, std::uint32_t cell, std::uint64_t signal) {
  if (cell != Put::kNoCell) release(word_at(part, cell), signal);
}

}  // namespace tutti::detail
