// One end of a connection, for the stand-in's own tests. Its attributes are right until a test spoils them.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <thread>

constexpr int kToInit = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int kToRtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int kToRts =
    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr int kWritable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

/// What a peer needs to know.
struct Card {
  ibv_gid gid;
  std::uint64_t address;
  std::uint32_t qp_number, rkey;
  std::uint16_t lid;
};

struct Endpoint {
  static constexpr std::uint32_t kDepth = 4, kInlineBytes = 16, kBytes = 16384;

  explicit Endpoint(int device, int completions = 16) {
    ibv_device** list = ibv_get_device_list(nullptr);
    context = ibv_open_device(list[device]);
    ibv_free_device_list(list);
    pd = ibv_alloc_pd(context);
    mr = ibv_reg_mr(pd, words.data(), kBytes, kWritable);
    cq = ibv_create_cq(context, completions, nullptr, nullptr, 0);
    create_qp();
    ibv_query_port(context, 1, &port);
    attr.port_num = attr.ah_attr.port_num = 1;
    attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    attr.path_mtu = IBV_MTU_4096;
    attr.ah_attr.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    attr.ah_attr.grh.sgid_index = attr.ah_attr.is_global ? 3 : 0;
    sge = {reinterpret_cast<std::uint64_t>(words.data()), 8, mr->lkey};
    request.sg_list = &sge;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_WRITE;
    request.send_flags = IBV_SEND_SIGNALED;
  }
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() {
    ibv_destroy_qp(qp);
    ibv_destroy_cq(cq);
    ibv_dereg_mr(mr);
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
  }

  void create_qp() {
    ibv_qp_init_attr init{nullptr, cq, cq, nullptr, {kDepth, kDepth, 1, 1, kInlineBytes}, IBV_QPT_RC, 0};
    qp = ibv_create_qp(pd, &init);
  }

  Card card() const {
    Card mine{{}, reinterpret_cast<std::uint64_t>(words.data()), qp->qp_num, mr->rkey, port.lid};
    ibv_query_gid(context, 1, attr.ah_attr.grh.sgid_index, &mine.gid);
    return mine;
  }

  void aim_at(const Card& peer) {
    attr.dest_qp_num = peer.qp_number;
    attr.ah_attr.dlid = peer.lid;
    attr.ah_attr.grh.dgid = peer.gid;
    request.wr.rdma = {peer.address, peer.rkey};
  }

  int move_to(ibv_qp_state state, int mask = IBV_QP_STATE) {
    attr.qp_state = state;
    return ibv_modify_qp(qp, &attr, mask);
  }

  int connect() {
    if (const int error = move_to(IBV_QPS_INIT, kToInit)) return error;
    if (const int error = move_to(IBV_QPS_RTR, kToRtr)) return error;
    return move_to(IBV_QPS_RTS, kToRts);
  }

  int post() {
    ibv_send_wr* bad = nullptr;
    return ibv_post_send(qp, &request, &bad);
  }

  ibv_wc completion() const {
    ibv_wc wc{};
    while (ibv_poll_cq(cq, 1, &wc) == 0) std::this_thread::yield();
    return wc;
  }

  ibv_wc_status write() { return post() ? IBV_WC_GENERAL_ERR : completion().status; }

  void await_word(std::size_t index, std::uint64_t value) {
    while (std::atomic_ref{words.at(index)}.load(std::memory_order_acquire) != value) std::this_thread::yield();
  }

  alignas(32) std::array<std::uint64_t, kBytes / 8> words{};
  ibv_context* context;
  ibv_pd* pd;
  ibv_mr* mr;
  ibv_cq* cq;
  ibv_qp* qp = nullptr;
  ibv_port_attr port{};
  ibv_qp_attr attr{};
  ibv_sge sge{};
  ibv_send_wr request{};
};
