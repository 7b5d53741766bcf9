// Completion queues and queue pairs, as the process that owns them sees them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "fabric.hpp"
#include "flight.hpp"
#include "ring.hpp"
#include "route.hpp"

namespace nic {

struct Completion {
  double due_ns;
  QueuePair* qp;  // null once that is reset or destroyed
  std::uint64_t wr_id;
  ibv_wc_status status;
  ibv_wc_opcode opcode;
  std::uint32_t bytes = 0, immediate = 0;
  std::uint32_t sequence = 0;  // of a write: polling it frees the send queue up to here
  bool forwarded = false;
};

struct CompletionQueue : ibv_cq {
  explicit CompletionQueue(int entries) : ibv_cq{}, ring(entries) {}

  std::atomic<bool> overrun = false;
  std::atomic<bool> any_aside = false;
  Ring<Completion> ring;
  /// Completions of forwarded writes, by due time, so that they hold up no others. The ring's lock guards it.
  std::multimap<double, Completion> aside;
};

struct QueuePair
    : ibv_qp {  // NOLINT(clang-analyzer-optin.performance.Padding): engines never touch what follows `receives`
  QueuePair(ibv_pd* domain, const ibv_qp_init_attr& init);

  std::string name() const;
  void complete(const Completion& completion);
  std::optional<std::uint64_t> take_receive();

  /// Enters the error state and flushes the receives. The engine flushes the writes as it meets them.
  void fail();

  /// Drops every request and completion, and waits until no engine works on one.
  void reset();

  QueuePairEntry* entry = nullptr;
  ibv_qp_cap capacity;
  bool signal_all;
  bool waits_for_receives = false;
  int gid_index = 0, traffic_class = 0, service_level = 0, retries = 0;
  std::uint32_t send_psn = 0;
  std::atomic<std::uint32_t> resets = 0;  // tells writes posted before a reset from those after
  double acks_held_ns = 0;                // the engine's: no completion overtakes a late one
  Route route;
  Ring<std::uint64_t> receives;
  alignas(64) std::atomic<std::uint32_t> posted = 0;
  std::atomic<std::uint32_t> freed = 0;
  Flight flight;
};

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** bad);
int post_recv(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** bad);
int poll_cq(ibv_cq* handle, int most, ibv_wc* out);

}  // namespace nic
