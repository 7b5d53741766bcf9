#include "lib/transport/memory_table.hpp"

namespace tutti::detail {

void RegisteredMemory::register_with(Nic& nic, int port) {
  if (inbound_[port]) return;
  outbound_[port] = nic.register_memory(region_->outbound(), Nic::Access::local);
  inbound_[port] = nic.register_memory(region_->inbound(), Nic::Access::remote);
}

RemoteKeys RegisteredMemory::keys() const {
  RemoteKeys keys{reinterpret_cast<std::uintptr_t>(region_->inbound().data())};
  for (int port = 0; port < kMaxPorts; ++port) keys.by_port[port] = inbound_[port] ? inbound_[port]->remote_key : 0;
  return keys;
}

std::span<std::byte> MemoryTable::part_for(MemoryId id, std::uint32_t target, std::uint64_t bytes,
                                           std::uint32_t cell) const {
  const auto found = parts_.find(id);
  return found != parts_.end() && fits(found->second, target, bytes, cell) ? found->second : std::span<std::byte>{};
}

}  // namespace tutti::detail
