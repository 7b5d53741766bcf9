// A reliable queue pair. A put is an RDMA write of the data, then a write of the signal.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <deque>
#include <optional>
#include <random>

#include "lib/transport/landing.hpp"
#include "lib/transport/memory_table.hpp"
#include "lib/transport/verbs.hpp"

namespace tutti::detail {
namespace {

constexpr int kMostPutsInFlight = 64;
/// Six tries of 268 ms find a dead path in 1.6 s. (A retry count of 7 never gives up on Soft-RoCE.)
constexpr std::uint8_t kAckTimeout = 16;
constexpr std::uint8_t kRetries = 5;
constexpr std::uint8_t kMostRetries = 7;
/// A NIC may take up to four times as long over them, so this many checks of liveness with no answer end a path too.
constexpr int kMostSilentChecks = 9;
/// It becomes UDP source port 65535, which a site's forwarding rules match.
constexpr std::uint32_t kForwardedLabel = 16383;
/// A work request's id is its size, with this bit if it ends a put.
constexpr std::uint64_t kEndsPut = std::uint64_t{1} << 63;

/// Where signals wait to be sent, on a device that takes no inline data.
class SignalRing {
 public:
  explicit SignalRing(Nic& nic) : registration_(nic.register_memory(memory_.bytes(), Nic::Access::local)) {}

  ibv_sge keep(std::uint64_t signal) {
    std::uint64_t& word = word_at(memory_.bytes(), next_++ % kMostPutsInFlight * sizeof signal);
    word = signal;
    return {reinterpret_cast<std::uintptr_t>(&word), sizeof word, registration_->local_key.load()};
  }

 private:
  Mapping memory_{kMostPutsInFlight * sizeof(Put::signal)};
  std::unique_ptr<Registration> registration_;
  unsigned next_ = 0;
};

class VerbsConnection final : public NicConnection {
 public:
  VerbsConnection(VerbsNic& nic, std::shared_ptr<const OpenDevice> opened)
      : NicConnection(opened->name), nic_(nic), opened_(std::move(opened)) {
    if (most_puts_ < 1)
      fail("the queues of {} hold {} requests; expected at least 2", device(), nic.limits().queue_depth);
    completions_.reset(made(verbs().create_cq(opened_->context.get(), 2 * most_puts_, nullptr, nullptr, 0),
                            "ibv_create_cq", device()));
    ibv_qp_init_attr shape{};
    shape.send_cq = shape.recv_cq = completions_.get();
    shape.qp_type = IBV_QPT_RC;
    shape.cap = {.max_send_wr = static_cast<std::uint32_t>(2 * most_puts_),
                 .max_recv_wr = 1,
                 .max_send_sge = 1,
                 .max_recv_sge = 1,
                 .max_inline_data = sizeof(Put::signal)};
    ibv_qp* pair = verbs().create_qp(opened_->domain.get(), &shape);
    // Of the drivers that have no inline data, some grant none and some refuse the request.
    if (!pair && errno == EINVAL)
      shape.cap.max_inline_data = 0, pair = verbs().create_qp(opened_->domain.get(), &shape);
    pair_.reset(made(pair, "ibv_create_qp", device()));
    if (shape.cap.max_inline_data < sizeof(Put::signal)) signals_.emplace(nic);

    ibv_qp_attr init{};
    init.qp_state = IBV_QPS_INIT;
    init.port_num = nic.port().number;
    init.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    modify(init, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  }

  QueuePairAddress address() const override { return {pair_->qp_num, first_packet_}; }

  void connect(const QpConfig& config, const QueuePairAddress& address) override {
    peer_ = address;
    node_ = config.peer, port_ = config.port_index, peer_port_ = config.peer_port_index;
    if (config.window != 0) window_ = config.window;
    rename(fmt::format("verbs from {} to {}, MTU {}", nic_.port().text(config.gid),
                       config.peer_port.text(config.peer_gid), config.mtu));

    ibv_qp_attr receive{};
    receive.qp_state = IBV_QPS_RTR;
    receive.path_mtu = static_cast<ibv_mtu>(std::countr_zero(static_cast<unsigned>(config.mtu / 128)));
    receive.dest_qp_num = address.number;
    receive.rq_psn = address.first_packet;
    receive.max_dest_rd_atomic = 1;
    receive.min_rnr_timer = 12;
    receive.ah_attr = route_of(config);
    const int code = verbs().modify_qp(pair_.get(), &receive,
                                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    // On RoCE this step looks the peer's address up, which routes can refuse in many ways. It fails only this port
    // pair.
    if (code != 0) {
      const bool absent = code == ETIMEDOUT || code == ENETUNREACH || code == EHOSTUNREACH;
      break_off(fmt::format("{} ({})", absent ? kUnresolved : "ibv_modify_qp failed", errno_text(code)));
      return;
    }

    ibv_qp_attr send{};
    send.qp_state = IBV_QPS_RTS;
    send.sq_psn = first_packet_;
    send.timeout = kAckTimeout;
    send.retry_cnt = send.rnr_retry = nic_.limits().ignores_timeout ? kMostRetries : kRetries;
    send.max_rd_atomic = 1;
    modify(send, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  }

  bool progress() override {
    if (in_flight_ == 0 || broken()) return false;
    std::array<ibv_wc, 16> done;
    const int count = ibv_poll_cq(completions_.get(), done.size(), done.data());
    if (count < 0) break_off("its completion queue failed");
    for (const ibv_wc& completion : std::span{done}.first(static_cast<std::size_t>(std::max(count, 0)))) {
      if (completion.status == IBV_WC_RETRY_EXC_ERR) break_off(kNoAnswer);
      if (completion.status != IBV_WC_SUCCESS) break_off(verbs().wc_status_str(completion.status));
      --in_flight_, unacknowledged_ -= completion.wr_id & ~kEndsPut, silent_checks_ = 0;
      if (completion.wr_id & kEndsPut) finish_put();
    }
    while (!backlog_.empty() && write_some(backlog_.front())) backlog_.pop_front();
    return false;  // acknowledgements are not work: a heartbeat's must not keep the proxy awake
  }

  bool backed_up() const override { return !backlog_.empty() && !broken(); }
  bool delivered() override { return in_flight_ == 0 && !broken(); }

  /// A dead process's queue pairs are gone, while a frozen one's NIC still acknowledges.
  void check_liveness() override {
    progress();
    if (in_flight_ != 0 && ++silent_checks_ >= kMostSilentChecks) break_off(kNoAnswer);
  }

  bool shut() override {
    ibv_qp_attr reset{};
    reset.qp_state = IBV_QPS_RESET;
    return verbs().modify_qp(pair_.get(), &reset, IBV_QP_STATE) == 0;
  }

 protected:
  void start(const Put& put) override {
    Put rest = put;
    if (!backlog_.empty() || !write_some(rest)) backlog_.push_back(rest);
  }

 private:
  std::string_view device() const { return nic_.port().name.view(); }

  void modify(ibv_qp_attr& attributes, int mask) {
    require_done(verbs().modify_qp(pair_.get(), &attributes, IBV_QP_STATE | mask), "ibv_modify_qp", device());
  }

  ibv_ah_attr route_of(const QpConfig& config) const {
    const Port& port = config.peer_port;
    ibv_ah_attr route{};
    route.port_num = nic_.port().number;
    route.dlid = port.lid;
    route.sl = static_cast<std::uint8_t>(config.service_level);
    if (!port.ethernet && !port.needs_gid && !nic_.port().needs_gid) return route;
    route.is_global = 1;
    std::memcpy(&route.grh.dgid, config.peer_gid.bytes.data(), sizeof route.grh.dgid);
    route.grh.sgid_index = static_cast<std::uint8_t>(nic_.index_now(*opened_, config.gid));
    route.grh.hop_limit = 255;
    route.grh.traffic_class = static_cast<std::uint8_t>(config.traffic_class);
    // Given no label, the driver makes one from the queue pairs' numbers, and might hit the forwarded one.
    route.grh.flow_label =
        config.forwarded ? kForwardedLabel : 1 + (first_packet_ ^ peer_.first_packet) % (kForwardedLabel - 1);
    return route;
  }

  /// Writes as much of `put` as the queue and the window allow, and leaves it the rest. True if there is none.
  bool write_some(Put& put) {
    while (!broken() && in_flight_ < most_puts_) {
      // Half a window at a time, so that one half is on the wire while the other's acknowledgement comes back.
      const std::size_t bytes = first_cut(put.target, put.data.size(), window_ / 2);
      if (unacknowledged_ + bytes > window_) break;
      if (bytes == put.data.size()) return write(put, kEndsPut), true;
      write({put.memory, put.data.first(bytes), put.target}, 0);
      put.data = put.data.subspan(bytes), put.target += static_cast<std::uint32_t>(bytes);
    }
    return false;
  }

  void write(const Put& put, std::uint64_t tag) {
    ibv_sge data{reinterpret_cast<std::uintptr_t>(put.data.data()), static_cast<std::uint32_t>(put.data.size()),
                 put.memory->local_key(port_, put.data.data())};
    const RemoteKeys& remote = put.memory->keys_of(node_);
    ibv_sge signal = signals_ ? signals_->keep(put.signal)
                              : ibv_sge{reinterpret_cast<std::uintptr_t>(&put.signal), sizeof put.signal, 0};
    const auto request = [&](ibv_sge& source, std::uint32_t target, unsigned flags, ibv_send_wr* next) {
      ibv_send_wr made{};
      made.wr_id = put.data.size() | tag;
      made.next = next, made.sg_list = &source, made.num_sge = 1;
      made.opcode = IBV_WR_RDMA_WRITE, made.send_flags = flags;
      made.wr.rdma = {remote.address + target, remote.by_port[peer_port_]};
      return made;
    };
    ibv_send_wr second = request(signal, put.cell, (signals_ ? 0 : IBV_SEND_INLINE) | IBV_SEND_SIGNALED, nullptr);
    ibv_send_wr first = put.cell == Put::kNoCell ? request(data, put.target, IBV_SEND_SIGNALED, nullptr)
                                                 : request(data, put.target, 0, &second);
    ibv_send_wr* refused = nullptr;
    if (const int code = ibv_post_send(pair_.get(), put.data.empty() ? &second : &first, &refused))
      break_off(fmt::format("ibv_post_send failed: {}", errno_text(code)));
    ++in_flight_, unacknowledged_ += put.data.size();
  }

  const VerbsNic& nic_;
  std::shared_ptr<const OpenDevice> opened_;
  int most_puts_ = std::min(kMostPutsInFlight, nic_.limits().queue_depth / 2);  // of two requests each
  int node_ = 0, port_ = 0, peer_port_ = 0;
  /// Random, so that a stray packet of an earlier job is not taken for ours.
  std::uint32_t first_packet_ = std::random_device{}() & 0xffffff;
  std::optional<SignalRing> signals_;  // which must outlive the queue pair
  VerbsOwner<ibv_cq, &Verbs::destroy_cq> completions_;
  VerbsOwner<ibv_qp, &Verbs::destroy_qp> pair_;
  QueuePairAddress peer_;
  int in_flight_ = 0, silent_checks_ = 0;
  std::size_t unacknowledged_ = 0, window_ = SIZE_MAX;
  std::deque<Put> backlog_;
};

}  // namespace

std::unique_ptr<NicConnection> make_verbs_connection(VerbsNic& nic, std::shared_ptr<const OpenDevice> device) {
  return std::make_unique<VerbsConnection>(nic, std::move(device));
}

}  // namespace tutti::detail
