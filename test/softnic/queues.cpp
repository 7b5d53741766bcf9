// Posting and polling, and the verbs for completion queues.

#include "queues.hpp"

#include <cstring>
#include <utility>

#include "chaos.hpp"
#include "events.hpp"
#include "hardware.hpp"
#include "ledger.hpp"

namespace nic {
namespace {

std::uint32_t length_of(const ibv_send_wr& request) { return request.num_sge ? request.sg_list->length : 0; }

// Only what a driver sees. Keys are the engine's to check, and fail in a completion.
int check_send(const QueuePair& qp, const ibv_send_wr& request) {
  const auto refuse = [&](int error, const char* why) { return misuse(error, "ibv_post_send: ", qp.name(), why); };
  const ibv_qp_state state = qp.entry->state;
  if (state != IBV_QPS_RTS && state != IBV_QPS_ERR) return refuse(EINVAL, " is not ready to send");
  if (request.opcode != IBV_WR_RDMA_WRITE && request.opcode != IBV_WR_RDMA_WRITE_WITH_IMM)
    return refuse(EOPNOTSUPP, " got an opcode other than RDMA write, which softnic lacks");
  if (request.num_sge < 0 || std::cmp_greater(request.num_sge, qp.capacity.max_send_sge))
    return refuse(EINVAL, " got more scatter entries than max_send_sge");
  if (request.send_flags & IBV_SEND_INLINE && !adapter_of(qp.context).spec.inlines)
    return refuse(EOPNOTSUPP, " got inline data, which its device lacks");
  if (request.send_flags & IBV_SEND_INLINE && length_of(request) > qp.capacity.max_inline_data)
    return refuse(EINVAL, " got more inline data than max_inline_data");
  if (qp.posted - qp.freed >= qp.capacity.max_send_wr) return refuse(ENOMEM, " has a full send queue");
  return 0;
}

void describe(Write& write, QueuePair& qp, const ibv_send_wr& request, double posted_ns) {
  write.posted_ns = posted_ns;
  write.wr_id = request.wr_id;
  write.qp_number = qp.qp_num;
  write.resets = qp.resets;
  write.sequence = ++qp.posted;
  write.bytes = length_of(request);
  write.target = request.wr.rdma.remote_addr;
  write.rkey = request.wr.rdma.rkey;
  write.immediate = request.imm_data;
  write.with_immediate = request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  write.signalled = qp.signal_all || request.send_flags & IBV_SEND_SIGNALED;
  write.is_inline = request.send_flags & IBV_SEND_INLINE;
  write.forwarded = qp.route.forwarded();
  if (!write.bytes) return;
  write.source = request.sg_list->addr;
  write.lkey = request.sg_list->lkey;
  if (write.is_inline) std::memcpy(write.inline_data.data(), std::bit_cast<const void*>(write.source), write.bytes);
}

int post_one_receive(QueuePair& qp, std::uint64_t wr_id) {
  if (qp.entry->state == IBV_QPS_RESET) return misuse(EINVAL, "ibv_post_recv: ", qp.name(), " is in reset");
  if (!qp.capacity.max_recv_wr || !qp.receives.push([&](std::uint64_t& slot) { slot = wr_id; }))
    return misuse(ENOMEM, "ibv_post_recv: ", qp.name(), " has a full receive queue");
  if (qp.entry->state == IBV_QPS_ERR) qp.fail();
  return 0;
}

ibv_wc report(const Completion& completion) {
  ibv_wc wc{};
  wc.wr_id = completion.wr_id;
  wc.status = completion.status;
  wc.opcode = completion.opcode;
  wc.byte_len = completion.bytes;
  wc.imm_data = completion.immediate;
  wc.qp_num = completion.qp->qp_num;
  if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) wc.wc_flags = IBV_WC_WITH_IMM;
  return wc;
}

ibv_wc hand_over(const Completion& completion) {
  QueuePair& qp = *completion.qp;
  if (completion.opcode == IBV_WC_RDMA_WRITE) {
    if (!qp.flight.empty()) qp.flight.acknowledge(qp, completion.sequence);
    qp.freed.store(completion.sequence, std::memory_order_release);
  }
  return report(completion);
}

int poll_aside(CompletionQueue& cq, int most, ibv_wc* out) {
  int count = 0;
  for (; count < most && !cq.aside.empty() && cq.aside.begin()->first <= now_ns(); cq.aside.erase(cq.aside.begin()))
    out[count++] = hand_over(cq.aside.begin()->second);
  cq.any_aside.store(!cq.aside.empty(), std::memory_order_relaxed);
  return count;
}

}  // namespace

QueuePair::QueuePair(ibv_pd* domain, const ibv_qp_init_attr& init)
    : ibv_qp{}, capacity{init.cap}, signal_all{init.sq_sig_all != 0}, receives{init.cap.max_recv_wr} {
  context = domain->context;
  qp_context = init.qp_context;
  pd = domain;
  send_cq = init.send_cq;
  recv_cq = init.recv_cq;
  qp_type = init.qp_type;
}

std::string QueuePair::name() const { return sentence("queue pair ", qp_num, " on ", context->device->name); }

void QueuePair::complete(const Completion& completion) {
  auto& cq = *static_cast<CompletionQueue*>(completion.opcode & IBV_WC_RECV ? recv_cq : send_cq);
  if (cq.ring.push([&](Completion& slot) { slot = completion; })) return;
  record_violation(sentence(name(), " overran its completion queue of ", cq.cqe, " entries"));
  entry->state = IBV_QPS_ERR;
  cq.overrun = true;
}

std::optional<std::uint64_t> QueuePair::take_receive() {
  const std::scoped_lock turn{receives};
  const std::uint64_t* front = receives.front();
  if (!front) return std::nullopt;
  const std::uint64_t wr_id = *front;
  receives.pop();
  return wr_id;
}

void QueuePair::fail() {
  entry->state = IBV_QPS_ERR;
  while (const auto wr_id = take_receive()) complete({0, this, *wr_id, IBV_WC_WR_FLUSH_ERR, IBV_WC_RECV});
}

void QueuePair::reset() {
  ++resets;
  entry->state = IBV_QPS_RESET;
  quiesce();
  entry->state = IBV_QPS_RESET;  // one of the last writes may have failed
  while (take_receive()) continue;
  for (ibv_cq* cq : {send_cq, recv_cq}) {
    auto& queue = *static_cast<CompletionQueue*>(cq);
    const std::scoped_lock turn{queue.ring};
    std::erase_if(queue.aside, [&](const auto& item) { return item.second.qp == this; });
    queue.ring.for_each([&](Completion& completion) {
      if (completion.qp == this) completion.qp = nullptr;
    });
  }
  flight.abandon(*this);
  route = {};
  posted = freed = 0;
}

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** bad) {
  auto& qp = *static_cast<QueuePair*>(handle);
  Engine& engine = *adapter_of(qp.context).engine;
  if (chaotic()) maybe_pause();
  const double posted_ns = engine.begin_post();
  int error = planned_error("ibv_post_send");
  const std::uint32_t recording = current_recording.load(std::memory_order_relaxed);
  for (; request && !error; request = request->next) {
    error = check_send(qp, *request);
    if (error) break;
    engine.push([&](Write& write) {
      describe(write, qp, *request, posted_ns);
      if (write.forwarded || recording) qp.flight.post(qp, write, recording);
    });
  }
  if (error) *bad = request;
  engine.end_post(posted_ns);
  return error;
}

int post_recv(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** bad) {
  for (; request; request = request->next) {
    if (const int error = post_one_receive(*static_cast<QueuePair*>(handle), request->wr_id)) {
      *bad = request;
      return error;
    }
  }
  return 0;
}

int poll_cq(ibv_cq* handle, int most, ibv_wc* out) {
  auto& cq = *static_cast<CompletionQueue*>(handle);
  if (const int error = planned_error("ibv_poll_cq")) return -error;
  if (cq.overrun) return -EOVERFLOW;
  if (!cq.ring.front() && !cq.any_aside.load(std::memory_order_relaxed)) return 0;
  std::unique_lock turn{cq.ring};
  int count = cq.any_aside.load(std::memory_order_relaxed) ? poll_aside(cq, most, out) : 0;
  bool set_aside = false;
  for (; count < most; cq.ring.pop()) {
    const Completion* next = cq.ring.front();
    if (!next) break;
    if (!next->qp) continue;
    if (next->forwarded) {
      cq.aside.emplace(next->due_ns, *next);
      set_aside = true;
    } else if (next->due_ns <= now_ns()) {
      out[count++] = hand_over(*next);
    } else {
      break;
    }
  }
  if (set_aside) count += poll_aside(cq, most - count, out + count);
  turn.unlock();
  if (count && chaotic()) maybe_pause();
  return count;
}

}  // namespace nic

using namespace nic;

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel*, int) {
  const Call call{"ibv_create_cq"};
  if (call.check(context) || call.fault(context)) return nullptr;
  if (cqe < 1 || cqe > kMaxCompletions) {
    call.refuse(EINVAL, "a completion queue cannot have ", cqe, " entries");
    return nullptr;
  }
  auto* cq = new CompletionQueue{cqe};
  cq->context = context;
  cq->cq_context = cq_context;
  cq->cqe = static_cast<int>(cq->ring.capacity());
  adopt(static_cast<ibv_cq*>(cq), sentence("a completion queue on ", context->device->name), {context});
  return cq;
}

int ibv_destroy_cq(ibv_cq* cq) {
  const Call call{"ibv_destroy_cq"};
  if (const int error = call.release(cq)) return error;
  delete static_cast<CompletionQueue*>(cq);
  return 0;
}

const char* ibv_wc_status_str(ibv_wc_status status) {
  static constexpr std::pair<ibv_wc_status, const char*> kNames[] = {
      {IBV_WC_SUCCESS, "success"},
      {IBV_WC_LOC_LEN_ERR, "local length error"},
      {IBV_WC_LOC_PROT_ERR, "local protection error"},
      {IBV_WC_WR_FLUSH_ERR, "Work Request Flushed Error"},
      {IBV_WC_REM_INV_REQ_ERR, "remote invalid request error"},
      {IBV_WC_REM_ACCESS_ERR, "remote access error"},
      {IBV_WC_REM_OP_ERR, "remote operation error"},
      {IBV_WC_RETRY_EXC_ERR, "transport retry counter exceeded"},
      {IBV_WC_RNR_RETRY_EXC_ERR, "RNR retry counter exceeded"}};
  for (const auto& [known, name] : kNames)
    if (known == status) return name;
  return "unknown";
}
