#include "rules.hpp"

#include <algorithm>
#include <utility>

#include "hardware.hpp"
#include "queues.hpp"

namespace nic {
namespace {

// Why a key does not let a queue pair at a range, or null.
const char* key_fault(const QueuePairEntry& qp, std::uint32_t key, std::uint64_t address, std::uint32_t bytes,
                      unsigned access) {
  const RegionEntry* region = fabric().regions.find(key);
  if (!region) return "the key names no region";
  if (region->owner != qp.owner || region->pd != qp.pd) return "the key is of another protection domain";
  if (address < region->address || bytes > region->bytes || address - region->address > region->bytes - bytes)
    return "the range is outside the key's region";
  return access & ~region->access ? "the region does not allow remote writes" : nullptr;
}

bool passes(const Adapter& adapter, std::uint32_t packet_bytes, Cuts cuts) {
  const bool cut = fabric().cable_pulled_by[adapter.index] && (cuts == Cuts::all || adapter.cut == softnic::Cut::clean);
  return adapter.spec.active && !cut && std::cmp_less_equal(packet_bytes, adapter.spec.wire_mtu);
}

bool passes_middle(const Path& path, std::uint32_t packet_bytes, Cuts cuts) {
  const auto carries = [&](std::size_t device) {
    return device < adapters().size() && passes(*adapters()[device], packet_bytes, cuts) &&
           std::cmp_less_equal(packet_bytes, adapters()[device]->spec.mtu);
  };
  return path.forwarded && carries(path.in) && carries(path.out);
}

// Whether the write's packets arrive and their acknowledgements come back.
bool reaches(const QueuePairEntry& own, const QueuePairEntry& peer, std::uint32_t bytes, Cuts cuts) {
  if (!peer.receives() || peer.device >= adapters().size()) return false;
  const Adapter& here = *adapters()[own.device];
  const Adapter& there = *adapters()[peer.device];
  const std::uint32_t packet_bytes = std::min(bytes, own.path.mtu);
  const bool joined = own.path.forwarded
                          ? passes_middle(own.path, packet_bytes, cuts) && passes_middle(peer.path, 0, cuts)
                          : here.spec.segment == there.spec.segment;
  return joined && passes(here, packet_bytes, cuts) && passes(there, packet_bytes, cuts) && own.path.routable &&
         peer.path.routable && own.path.is_v1 == peer.path.is_v1 && own.path.destination == peer.path.source &&
         own.path.source == peer.path.destination;
}

Verdict answer(QueuePairEntry& peer, const QueuePair& qp, const Write& write) {
  if (peer.path.peer_number != qp.qp_num) return {IBV_WC_RETRY_EXC_ERR, "the peer is connected to another queue pair"};
  if (peer.path.receive_psn != qp.send_psn) return {IBV_WC_RETRY_EXC_ERR, "the peer expects another PSN"};
  if (peer.path.mtu != qp.entry->path.mtu) return {IBV_WC_REM_INV_REQ_ERR, "the peer has another path MTU", &peer};
  if (write.with_immediate && peer.owner != self())
    return {IBV_WC_REM_INV_REQ_ERR, "softnic carries no immediate data between processes", &peer};
  if (!(peer.access & IBV_ACCESS_REMOTE_WRITE))
    return {IBV_WC_REM_ACCESS_ERR, "the peer queue pair does not allow remote writes", &peer};
  const char* fault = target_fault(peer, write);
  return {fault ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS, fault, &peer};
}

}  // namespace

QueuePair* sender_of(const Write& write) {
  const QueuePairEntry* own = fabric().queue_pairs.find(write.qp_number);
  return own && own->object->resets == write.resets ? own->object : nullptr;
}

const char* target_fault(const QueuePairEntry& peer, const Write& write) {
  return write.bytes ? key_fault(peer, write.rkey, write.target, write.bytes, IBV_ACCESS_REMOTE_WRITE) : nullptr;
}

Verdict judge(const QueuePair& qp, const Write& write, Cuts cuts) {
  const QueuePairEntry& own = *qp.entry;
  if (own.state != IBV_QPS_RTS) return {IBV_WC_WR_FLUSH_ERR};
  if (write.bytes > kMaxWriteBytes) return {IBV_WC_LOC_LEN_ERR, "it is longer than the port's max_msg_sz"};
  if (write.bytes && !write.is_inline)
    if (const char* fault = key_fault(own, write.lkey, write.source, write.bytes, 0))
      return {IBV_WC_LOC_PROT_ERR, fault};

  QueuePairEntry* peer = fabric().queue_pairs.find(own.path.peer_number);
  if (!peer || !reaches(own, *peer, write.bytes, cuts)) return {IBV_WC_RETRY_EXC_ERR};
  const Verdict verdict = answer(*peer, qp, write);
  // Another process may have died, or moved on while this one was stopped. A copy would find that out by itself.
  const bool copies = verdict.status == IBV_WC_SUCCESS && write.bytes;
  if (!copies && peer->owner != self() && (peer->number != own.path.peer_number || is_dead(peer->owner)))
    return {IBV_WC_RETRY_EXC_ERR};
  return verdict;
}

}  // namespace nic
