#include "engine.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "chaos.hpp"
#include "cpu.hpp"
#include "hardware.hpp"
#include "ledger.hpp"
#include "queues.hpp"

namespace nic {
namespace {

constexpr double kRetryTimeNs = 50e6;
constexpr long kRetryIntervalNs = 1'000'000;
constexpr double kIdleSpinNs = 1e9;
constexpr double kOversleepNs = 150e3;

// For a counter with one writer, which needs no locked instruction.
void add(std::atomic<std::uint64_t>& counter, std::uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

// A responder that refuses a request breaks its own end too.
void fail_responder(QueuePairEntry& peer) {
  if (peer.owner == self()) {
    peer.object->fail();
  } else {
    peer.state = IBV_QPS_ERR;
  }
}

}  // namespace

double setting(const char* name, double fallback) {
  const char* text = std::getenv(name);
  return text && *text ? std::strtod(text, nullptr) : fallback;
}

double now_ns() {
  static const auto origin = std::chrono::steady_clock::now();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - origin).count();
}

Engine::Engine(std::size_t busy_threads) {
  if (sched_getaffinity(getpid(), sizeof cores_, &cores_) == 0)
    crowded_ = std::cmp_less(CPU_COUNT(&cores_), busy_threads);
}

Engine::~Engine() {
  stopping_ = true;
  wake();
  if (thread_.joinable()) thread_.join();
}

double Engine::begin_post() {
  std::call_once(started_, [this] {
    const InCall in_call;
    thread_ = std::thread{&Engine::run, this};
  });
  return now_ns() + post_ns_;
}

void Engine::end_post(double posted_ns) {
  wake();
  while (now_ns() < posted_ns) relax();
}

void Engine::run() {
  sched_setaffinity(0, sizeof cores_, &cores_);  // the first poster may be pinned to one core
  entry_ = fabric().engines.claim([](EngineEntry& entry) {
    entry.thread = gettid();
    entry.epoch += entry.epoch % 2;  // the last owner may have died in a write
  });
  if (!entry_) throw std::runtime_error{"softnic: too many engines on one fabric"};
  while (!stopping_) {
    if (has_retries() && now_ns() >= next_retry_ns_) retry_backlogs();
    const Write* write = writes_.front();
    const bool direct = write && !write->forwarded;
    if (!delayed_.empty() && (direct || !write) && take_delayed(direct ? write->posted_ns : now_ns())) continue;
    if (write) {
      if (direct) {
        take(*write);
      } else {
        delayed_.emplace(write->posted_ns, *write);
      }
      writes_.pop();
    } else if (crowded_ || now_ns() - seen_ns_ > kIdleSpinNs) {
      sleep();
    } else {
      relax();
    }
  }
  fabric().engines.retire(*entry_);
}

bool Engine::take_delayed(double by_ns) {
  const auto first = delayed_.begin();
  if (first->first > by_ns) return false;
  take(first->second);
  delayed_.erase(first);
  return true;
}

void Engine::take(const Write& write) {
  const double ready_ns = chaotic() ? hold_until_ns(write) : 0;
  if (ready_ns == 0 && !backlogs_.contains(write.qp_number) && attempt(write, false, false) != Outcome::try_again)
    return;
  Backlog& backlog = backlogs_[write.qp_number];
  if (backlog.writes.empty()) backlog.deadline_ns = now_ns() + kRetryTimeNs;
  backlog.writes.push_back({write, ready_ns});
  if (ready_ns > 0) next_retry_ns_ = std::min(next_retry_ns_, ready_ns);
  cross_cut(backlog);
}

// 0 if the write may go at once.
double Engine::hold_until_ns(const Write& write) {
  const Writing writing{*entry_, nullptr, 0};
  const QueuePair* qp = sender_of(write);
  const double delay_ns = qp ? write_delay_ns(*qp, write) : 0;
  return delay_ns > 0 ? now_ns() + delay_ns : 0;
}

void Engine::retry_backlogs() {
  free_ns_ = std::max(free_ns_, now_ns());  // time spent waiting carried nothing
  land_strays();
  for (auto& [number, backlog] : backlogs_) retry(backlog);
  std::erase_if(backlogs_, [](const auto& item) { return item.second.writes.empty(); });
  next_retry_ns_ = now_ns() + kRetryIntervalNs;
  for (const auto& [number, backlog] : backlogs_)
    if (const double ready_ns = backlog.writes.front().ready_ns; ready_ns > 0)
      next_retry_ns_ = std::min(next_retry_ns_, ready_ns);
}

void Engine::retry(Backlog& backlog) {
  cross_cut(backlog);
  double strays_ns = 0;  // one time for all keeps their order
  for (; !backlog.writes.empty() && now_ns() >= backlog.writes.front().ready_ns; backlog.writes.pop_front()) {
    Waiting& first = backlog.writes.front();
    first.ready_ns = 0;
    const Outcome outcome = attempt(first.write, now_ns() >= backlog.deadline_ns, first.landed);
    if (outcome == Outcome::try_again) break;
    if (outcome == Outcome::given_up && first.stray && !first.landed) {
      if (strays_ns == 0) strays_ns = now_ns() + linger_ns();
      strays_.emplace(strays_ns, std::move(*first.stray));
    }
    backlog.deadline_ns = now_ns() + kRetryTimeNs;
  }
}

// The checks run inside the latency, so they add no time.
Engine::Outcome Engine::attempt(const Write& write, bool last_try, bool landed) {
  const Writing writing{*entry_, write.to(), write.bytes};
  QueuePair* sender = sender_of(write);
  if (!sender) return Outcome::given_up;
  QueuePair& qp = *sender;
  Adapter& adapter = adapter_of(qp.context);
  slowdown_ = adapter.spec.slowdown;

  free_ns_ = std::max(free_ns_, write.posted_ns + latency_ns_);
  Verdict verdict = judge(qp, write);
  if (verdict.status == IBV_WC_SUCCESS && !landed) {
    const pid_t process = verdict.peer->owner;
    if (adapter.spec.defect != softnic::Defect::none) {
      occupy_wire(write.bytes);
      defective_.land(adapter.spec.defect, process, write);
    } else {
      verdict = process == self() ? deliver_here(write, *verdict.peer->object) : deliver_to(process, write);
    }
  }
  if (verdict.status == IBV_WC_RETRY_EXC_ERR && (!last_try || adapter.spec.ignores_timeout)) return Outcome::try_again;
  if (verdict.status == IBV_WC_RNR_RETRY_EXC_ERR && (!last_try || qp.waits_for_receives)) return Outcome::try_again;

  if (verdict.status == IBV_WC_SUCCESS) {
    add(adapter.sent.writes, 1);
    add(adapter.sent.bytes, write.bytes);
    if (!write.signalled) return Outcome::delivered;
  } else {
    if (verdict.misuse)
      record_violation(sentence("a write of ", write.bytes, " bytes by ", qp.name(), " failed with ",
                                ibv_wc_status_str(verdict.status), ": ", verdict.misuse));
    if (verdict.peer) fail_responder(*verdict.peer);
    qp.fail();
  }
  const double on_time_ns = free_ns_ + latency_ns_ + (write.forwarded ? qp.route.out->spec.forward_ns : 0);
  if (const double late_ns = chaotic() ? ack_delay_ns(qp, write) : 0; late_ns > 0)
    qp.acks_held_ns = std::max(qp.acks_held_ns, on_time_ns + late_ns);
  const double due_ns = std::max(on_time_ns, qp.acks_held_ns);
  qp.complete(
      {due_ns, &qp, write.wr_id, verdict.status, IBV_WC_RDMA_WRITE, write.bytes, 0, write.sequence, write.forwarded});
  defective_.after_completion();
  return verdict.status == IBV_WC_SUCCESS ? Outcome::delivered : Outcome::given_up;
}

Verdict Engine::deliver_here(const Write& write, QueuePair& peer) {
  const auto receive = write.with_immediate ? peer.take_receive() : std::nullopt;
  if (write.with_immediate && !receive) return {IBV_WC_RNR_RETRY_EXC_ERR, "the peer posted no receive"};
  if (chaotic() && is_scrambled(peer, write)) {
    occupy_wire(write.bytes);
    land_scrambled(peer, write);
  } else {
    for (std::size_t at = 0; at < write.bytes; at += kPacketBytes) {
      const std::size_t bytes = std::min(kPacketBytes, write.bytes - at);
      occupy_wire(bytes);
      copy_packet(write.to() + at, write.from() + at, bytes);
    }
  }
  if (!write.bytes) occupy_wire(0);
  finish_copy();
  if (receive)
    peer.complete({free_ns_, &peer, *receive, IBV_WC_SUCCESS, IBV_WC_RECV_RDMA_WITH_IMM, write.bytes, write.immediate});
  return {};
}

Verdict Engine::deliver_to(pid_t process, const Write& write) {
  occupy_wire(write.bytes);
  const iovec source{const_cast<char*>(write.from()), write.bytes};
  const ssize_t written = process_vm_writev(process, &source, 1, &entry_->target, 1, 0);
  if (std::cmp_equal(written, write.bytes)) return {};
  const int error = written < 0 ? errno : 0;
  if (written == 0 || error == ESRCH || is_dead(process)) return {IBV_WC_RETRY_EXC_ERR};  // cancelled, or gone
  return {IBV_WC_REM_OP_ERR, error == 0 || error == EFAULT ? "the kernel cannot reach the memory of a region"
                                                           : "this system does not allow process_vm_writev"};
}

void Engine::occupy_wire(std::size_t bytes) {
  free_ns_ += static_cast<double>(bytes) * slowdown_ / bytes_per_ns_;
  while (seen_ns_ < free_ns_) {
    seen_ns_ = now_ns();
    if (crowded_ && seen_ns_ < free_ns_) std::this_thread::yield();
  }
}

// Sequentially consistent on both sides: either a poster sees the flag, or this sees its push.
void Engine::sleep() {
  double nap_ns = has_retries() ? next_retry_ns_ - now_ns() : kRetryIntervalNs;
  if (!delayed_.empty()) nap_ns = std::min(nap_ns, delayed_.begin()->first - now_ns() - kOversleepNs);
  if (nap_ns <= 0) {
    std::this_thread::yield();
    return;
  }
  const timespec nap{0, static_cast<long>(nap_ns)};
  asleep_ = 1;
  if (writes_.drained() && !stopping_) {
    syscall(SYS_futex, &asleep_, FUTEX_WAIT_PRIVATE, 1, has_retries() || !delayed_.empty() ? &nap : nullptr);
  } else {
    std::this_thread::yield();  // to a poster that is still filling its slot
  }
  asleep_ = 0;
}

void Engine::wake() {
  if (asleep_ && asleep_.exchange(0)) syscall(SYS_futex, &asleep_, FUTEX_WAKE_PRIVATE, 1);
}

}  // namespace nic
