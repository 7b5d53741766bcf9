#include "bench/wiring.hpp"

#include "lib/base/error.hpp"

namespace tutti::bench {
namespace {

using Path = Wiring::Path;

constexpr int kQueueDepth = 1024;

template <class Result>
Result made(Result result) {
  if (!result) detail::fail("the benchmark cannot use verbs: {}", detail::errno_text());
  return result;
}

Path open_path(ibv_device* device, std::span<std::byte> memory, int ranks) {
  Path path;
  path.context.reset(made(ibv_open_device(device)));
  path.domain.reset(made(ibv_alloc_pd(path.context.get())));
  path.memory.reset(made(
      ibv_reg_mr(path.domain.get(), memory.data(), memory.size(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)));
  path.completions.reset(made(ibv_create_cq(path.context.get(), ranks * kQueueDepth, nullptr, nullptr, 0)));
  ibv_port_attr port{};
  ibv_query_port(path.context.get(), 1, &port);
  path.lid = port.lid;
  ibv_qp_init_attr shape{};
  shape.send_cq = shape.recv_cq = path.completions.get();
  shape.qp_type = IBV_QPT_RC;
  shape.cap = {kQueueDepth, 1, 1, 1, sizeof(std::uint64_t)};
  for (int peer = 0; peer < ranks; ++peer) path.pairs.emplace_back(made(ibv_create_qp(path.domain.get(), &shape)));
  return path;
}

void connect(ibv_qp* pair, std::uint16_t lid, std::uint32_t number) {
  ibv_qp_attr to{};
  to.port_num = to.ah_attr.port_num = 1, to.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  to.path_mtu = IBV_MTU_4096, to.ah_attr.dlid = lid, to.dest_qp_num = number;
  to.timeout = 14, to.retry_cnt = 6;
  const auto move = [&](ibv_qp_state state, int mask) {
    to.qp_state = state;
    made(ibv_modify_qp(pair, &to, IBV_QP_STATE | mask) == 0);
  };
  move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                        IBV_QP_MIN_RNR_TIMER);
  move(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

}  // namespace

Wiring::Wiring(const std::vector<std::span<std::byte>>& memories) : nodes_(memories.size()) {
  const int ranks = static_cast<int>(memories.size());
  const detail::Owner<ibv_device*, ibv_free_device_list> devices{made(ibv_get_device_list(nullptr))};
  ibv_device** next_device = devices.get();
  for (int rank = 0; rank < ranks; ++rank)
    for (Path& path : nodes_[rank]) path = open_path(*next_device++, memories[rank], ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    for (int peer = 0; peer < ranks; ++peer) {
      for (int path = 0; path < kDevicesANode && peer != rank; ++path) {
        const Path& there = nodes_[peer][path];
        connect(nodes_[rank][path].pairs[peer].get(), there.lid, there.pairs[rank]->qp_num);
      }
    }
  }
}

void Wiring::put(int rank, int peer, int path, std::span<const std::byte> data, const void* target,
                 const std::uint64_t* flag, std::uint64_t value) const {
  const auto address = [](const void* object) { return reinterpret_cast<std::uintptr_t>(object); };
  const Path& here = nodes_[rank][path];
  const std::uint32_t key = nodes_[peer][path].memory->rkey;
  ibv_sge payload{address(data.data()), static_cast<std::uint32_t>(data.size()), here.memory->lkey};
  ibv_sge word{address(&value), sizeof value, 0};
  std::array<ibv_send_wr, 2> requests{};
  for (ibv_send_wr& request : requests) request.num_sge = 1, request.opcode = IBV_WR_RDMA_WRITE;
  requests[0].sg_list = &payload, requests[0].wr.rdma = {address(target), key};
  requests[1].sg_list = &word, requests[1].wr.rdma = {address(flag), key};
  requests[0].next = &requests[1], requests[1].send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  made(ibv_post_send(here.pairs[peer].get(), &requests[data.empty() ? 1 : 0], &refused) == 0);
}

void Wiring::drop_completions(int rank) const {
  std::array<ibv_wc, 32> done;
  for (const Path& path : nodes_[rank]) ibv_poll_cq(path.completions.get(), done.size(), done.data());
}

}  // namespace tutti::bench
