// The verbs that create, connect and destroy queue pairs.

#include <algorithm>
#include <utility>

#include "hardware.hpp"
#include "ledger.hpp"
#include "queues.hpp"

using namespace nic;

namespace {

constexpr std::uint32_t kPsnMask = 0xffffff;
constexpr std::uint32_t kFlowLabelMask = 0xfffff;

struct Transition {
  ibv_qp_state from, to;
  int required, optional;
};

constexpr int kInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int kReceive =
    IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int kSend = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr int kTune =
    IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;
constexpr Transition kTransitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, kInit, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, kInit},
    {IBV_QPS_INIT, IBV_QPS_RTR, kReceive, IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH},
    {IBV_QPS_RTR, IBV_QPS_RTS, kSend, kTune},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, kTune}};

std::optional<Transition> find_transition(ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return Transition{from, to, 0, 0};
  for (const Transition& transition : kTransitions)
    if (transition.from == from && transition.to == to) return transition;
  return std::nullopt;
}

int check_transition(const Call& call, const QueuePair& qp, ibv_qp_state to, const ibv_qp_attr& attr, int mask) {
  const ibv_qp_state from = qp.entry->state;
  const auto transition = find_transition(from, to);
  if (!transition) return call.refuse(EINVAL, qp.name(), " cannot go from state ", from, " to state ", to);
  if (const int missing = transition->required & ~mask)
    return call.refuse(EINVAL, qp.name(), " lacks the attributes 0x", std::hex, missing);
  if (const int extra = mask & ~(IBV_QP_STATE | transition->required | transition->optional))
    return call.refuse(EINVAL, qp.name(), " cannot take the attributes 0x", std::hex, extra);
  if ((mask & IBV_QP_PORT && attr.port_num != 1) || (mask & IBV_QP_AV && attr.ah_attr.port_num != 1))
    return call.refuse(EINVAL, qp.name(), " can use only port 1");
  if (mask & IBV_QP_TIMEOUT && (attr.timeout > 31 || attr.retry_cnt > 7 || attr.rnr_retry > 7))
    return call.refuse(EINVAL, qp.name(), " got a timeout above 31 or a retry count above 7");
  return 0;
}

int set_path(const Call& call, QueuePair& qp, const ibv_qp_attr& attr) {
  Adapter& adapter = adapter_of(qp.context);
  const ibv_ah_attr& vector = attr.ah_attr;
  if (attr.path_mtu < IBV_MTU_256 || attr.path_mtu > IBV_MTU_4096 || 128 << attr.path_mtu > adapter.spec.mtu)
    return call.refuse(EINVAL, qp.name(), " needs a path MTU from 256 to its port's ", adapter.spec.mtu);
  if (adapter.is_ethernet() && !vector.is_global)
    return call.refuse(EINVAL, qp.name(), " needs a global route on RoCE");
  const int gid_index = vector.is_global ? vector.grh.sgid_index : 0;
  const auto source = adapter.gids.find(gid_index);
  if (source == adapter.gids.end()) return call.refuse(EINVAL, qp.name(), " has no source GID ", gid_index);

  const bool roce = adapter.is_ethernet();
  const Address& from = source->second.address;
  const Address to = roce ? std::bit_cast<Address>(vector.grh.dgid) : address_of_lid(vector.dlid);
  const Route route = find_route(adapter, from, to, vector.is_global ? vector.grh.flow_label & kFlowLabelMask : 0);
  // Nobody answers the ARP request, or not in time.
  if (roce && (!route.peer || adapter.resolutions++ < adapter.spec.slow_resolutions)) return errno = ETIMEDOUT;
  if (roce && !route.forwarded() && route.on_forwarding_port())
    record_violation(sentence("ibv_modify_qp: flow label ", route.flow_label, " gives ", qp.name(),
                              " UDP source port 65535 towards ", route.peer->spec.name,
                              " on its own segment; other queue pairs must stay off that port"));

  const bool is_v2 = source->second.type == IBV_GID_TYPE_ROCE_V2;
  const bool routable = !roce || (is_v2 ? is_ipv4(from) == is_ipv4(to) : !route.forwarded());
  qp.entry->path = {.source = from,
                    .destination = to,
                    .is_v1 = roce && !is_v2,
                    .routable = routable && !route.misses_hairpin(),
                    .forwarded = route.forwarded(),
                    .in = static_cast<std::uint8_t>(route.in ? route.in->index : 0),
                    .out = static_cast<std::uint8_t>(route.out ? route.out->index : 0),
                    .peer_number = attr.dest_qp_num,
                    .receive_psn = attr.rq_psn & kPsnMask,
                    .mtu = 128U << attr.path_mtu};
  qp.route = route;
  qp.traffic_class = vector.is_global ? vector.grh.traffic_class : 0;
  qp.service_level = vector.sl;
  qp.gid_index = gid_index;
  return 0;
}

int check_creation(const Call& call, const ibv_pd* pd, const ibv_qp_init_attr& init) {
  const ibv_qp_cap& cap = init.cap;
  if (call.check(init.send_cq) || call.check(init.recv_cq)) return EINVAL;
  if (init.send_cq->context != pd->context || init.recv_cq->context != pd->context)
    return call.refuse(EINVAL, "a completion queue belongs to another context");
  if (init.qp_type != IBV_QPT_RC) return call.refuse(EOPNOTSUPP, "softnic has only reliable connections");
  const Adapter& adapter = adapter_of(pd->context);
  if (adapter.spec.refuses_inline && cap.max_inline_data != 0) return errno = EINVAL;  // only asking can tell
  if (adapter.queue_pairs == adapter.spec.most_pairs) return errno = ENOMEM;
  if (std::cmp_greater(std::max(cap.max_send_wr, cap.max_recv_wr), adapter.spec.queue_depth) ||
      std::max(cap.max_send_sge, cap.max_recv_sge) > 1 || cap.max_inline_data > kMaxInlineBytes)
    return call.refuse(EINVAL, "the limits are ", adapter.spec.queue_depth, " requests, 1 scatter entry and ",
                       kMaxInlineBytes, " inline bytes");
  return 0;
}

}  // namespace

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const Call call{"ibv_create_qp"};
  if (call.check(pd) || call.fault(pd->context) || check_creation(call, pd, *qp_init_attr)) return nullptr;
  if (!adapter_of(pd->context).spec.inlines) qp_init_attr->cap.max_inline_data = 0;
  auto qp = std::make_unique<QueuePair>(pd, *qp_init_attr);
  qp->entry = fabric().queue_pairs.claim([&](QueuePairEntry& entry) {
    entry.object = qp.get();
    entry.pd = pd;
    entry.device = adapter_of(pd->context).index;
    entry.state = IBV_QPS_RESET;
  });
  if (!qp->entry) {
    errno = ENOMEM;
    return nullptr;
  }
  qp->qp_num = qp->entry->number;
  ++adapter_of(pd->context).queue_pairs;
  if (qp->capacity.max_recv_wr) qp_init_attr->cap.max_recv_wr = qp->receives.capacity();
  adopt(static_cast<ibv_qp*>(qp.get()), qp->name(), {pd, qp->send_cq, qp->recv_cq});
  return qp.release();
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  const Call call{"ibv_modify_qp"};
  if (const int error = call.check(qp)) return error;
  if (const int error = call.fault(qp->context)) return error;
  auto& pair = *static_cast<QueuePair*>(qp);
  const ibv_qp_state to = attr_mask & IBV_QP_STATE ? attr->qp_state : pair.entry->state.load();
  if (const int error = check_transition(call, pair, to, *attr, attr_mask)) return error;
  if (const int error = to == IBV_QPS_RTR ? set_path(call, pair, *attr) : 0) return error;
  if (attr_mask & IBV_QP_ACCESS_FLAGS) pair.entry->access = attr->qp_access_flags;
  if (attr_mask & IBV_QP_SQ_PSN) pair.send_psn = attr->sq_psn & kPsnMask;
  if (attr_mask & IBV_QP_RETRY_CNT) pair.retries = attr->retry_cnt;
  if (attr_mask & IBV_QP_RNR_RETRY) pair.waits_for_receives = attr->rnr_retry == 7;
  if (to == IBV_QPS_RESET) pair.reset();
  if (to == IBV_QPS_ERR) pair.fail();
  pair.entry->state = pair.state = to;
  return 0;
}

int ibv_query_qp(ibv_qp*, ibv_qp_attr*, int, ibv_qp_init_attr*) { return EOPNOTSUPP; }

int ibv_destroy_qp(ibv_qp* qp) {
  const Call call{"ibv_destroy_qp"};
  if (const int error = call.release(qp)) return error;
  const std::unique_ptr<QueuePair> pair{static_cast<QueuePair*>(qp)};
  --adapter_of(qp->context).queue_pairs;
  pair->reset();
  fabric().queue_pairs.retire(*pair->entry);
  return 0;
}

std::vector<softnic::QueuePairInfo> softnic::queue_pairs() {
  const Call call{"queue_pairs"};
  std::vector<QueuePairInfo> found;
  for (const QueuePairEntry& entry : fabric().queue_pairs.entries) {
    if (!entry.number || entry.owner != self()) continue;
    const QueuePair& qp = *entry.object;  // its `state` is the last that the owner asked for
    if (qp.state != IBV_QPS_RTR && qp.state != IBV_QPS_RTS) continue;
    const Route& route = qp.route;
    found.push_back({adapter_of(qp.context).spec.name, route.peer ? route.peer->spec.name : "", qp.gid_index,
                     static_cast<int>(entry.path.mtu), route.flow_label, qp.traffic_class, qp.service_level, qp.retries,
                     route.forwarded()});
  }
  return found;
}
