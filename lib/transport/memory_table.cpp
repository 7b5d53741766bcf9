#include "lib/transport/memory_table.hpp"

namespace tutti::detail {

void RegisteredMemory::register_with(Nic& nic, int port) {
  if (inbound_[port]) return;
  outbound_[port] = nic.register_memory(region_->outbound(), Nic::Access::local);
  inbound_[port] = nic.register_memory(region_->inbound(), Nic::Access::remote);
}

RemoteKeys RegisteredMemory::keys() const {
  RemoteKeys keys{reinterpret_cast<std::uintptr_t>(region_->inbound().data())};
  for (int port = 0; port < kMaxPorts; ++port)
    keys.by_port[port] = inbound_[port] ? inbound_[port]->remote_key.load() : 0;
  return keys;
}

std::span<std::byte> MemoryTable::part_for(MemoryId id, std::uint32_t target, std::uint64_t bytes,
                                           std::uint32_t cell) const {
  const auto found = parts_.find(id);
  return found != parts_.end() && fits(found->second, target, bytes, cell) ? found->second : std::span<std::byte>{};
}

std::vector<MemoryKey> MemoryTable::own_keys(int port) const {
  std::vector<MemoryKey> keys;
  keys.reserve(registered_.size());
  for (const auto& [id, memory] : registered_) keys.push_back({id, memory->keys().by_port[port]});
  return keys;
}

void MemoryTable::set_key_of(int node, int port, MemoryKey key) {
  if (const auto found = registered_.find(key.memory); found != registered_.end())
    found->second->set_key_of(node, port, static_cast<std::uint32_t>(key.remote_key));
}

}  // namespace tutti::detail
