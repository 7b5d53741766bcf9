// The real Exchange, Context and queued_command under Relacy: two calls of two exchanges each, on one context.
//
// Checked: no command, header or payload is read stale or overwritten early, and every rank finishes.
//
// The proxy here takes the real queue's commands, and then does the NIC's work itself: it copies the slot and releases
// the signal. Left out: relays, failures, the reports' order, and the order between kernels, which a stream gives. The
// memory model is that of C++, with none of a GPU's scopes.
//
// Usage: exchange mapped|proxied|mixed host|gpu ITERATIONS [release|acquire signal|command]
// Schedules are random, from fixed seeds.
#include "tutti/detail/protocol/exchange.hpp"

#include <iostream>
#include <span>
#include <string>
#include <string_view>

#include "test/models/checking.hpp"
#include "tutti/detail/protocol/queue.hpp"

namespace tutti::models {
namespace {

using namespace detail;

constexpr Word kCalls = 2;
constexpr Word kExchangesACall = 2;

struct Scenario {
  int size;
  RankSet neighbours;  // the ranks that map each other
  bool one_thread;
} scenario;

struct Rank {
  alignas(kLineBytes) std::byte outbound[kHeadBytes + 2 * kMostRanks * kSlotBytes];
  alignas(kLineBytes) std::byte inbound[sizeof outbound];
  ContextState state;
  Group group;
  GroupView view;

  OutboundHead& head() { return *reinterpret_cast<OutboundHead*>(outbound); }
  SignalStripe& stripe() { return reinterpret_cast<InboundHead*>(inbound)->stripes[0]; }
} ranks[kMostRanks];

// An exchange differs in every field from the last of its parity, so a stale one shows, and so does a plain store.
bool is_shared(Word sequence) { return sequence == 1 || sequence == 4; }
Word call_of(Word sequence) { return (sequence - 1) / kExchangesACall + 1; }
Word payload(Word sequence, int from, int to) { return sequence * 100 + from * 10 + (is_shared(sequence) ? 9 : to); }

template <class P>
void run_exchange(Exchange<P>& exchange, Word sequence) {
  using Value = Pack<Word, 1>;
  const int rank = exchange.rank();
  const auto bytes = static_cast<std::uint32_t>(sequence * kLineBytes);
  // One thread moves all the data, so that the others' signals and waits depend on the barriers.
  const bool moves_data = P::thread() == P::threads() - 1;
  if (is_shared(sequence)) {
    if (moves_data) exchange.send_slots().stage(0, Value{{payload(sequence, rank, 0)}});
    exchange.send_to_all(bytes);
  } else {
    for (int peer = 0; moves_data && peer < exchange.size(); ++peer)
      if (peer != rank) P::store_slot(exchange.send_slot(peer), Value{{payload(sequence, rank, peer)}});
    exchange.send_to_each([=](int) { return bytes; });
  }
  RL_ASSERT(exchange.wait());
  if (!moves_data) return;
  exchange.recv_slots().for_each_rank(0, Value{{payload(sequence, rank, rank)}}, [=](int peer, const Value& value) {
    RL_ASSERT(value.part[0] == payload(sequence, peer, rank));
  });
}

template <class P>
void run_kernels(const GroupView& view) {
  for (Word call = 1, sequence = 0; call <= kCalls; ++call) {
    Exchange<P> exchange;
    Call arguments{};
    arguments.bytes = call, arguments.header = {call, call};
    RL_ASSERT(exchange.open(view, 0, arguments));
    for (Word i = 0; i < kExchangesACall; ++i) run_exchange(exchange, ++sequence);
    RL_ASSERT(exchange.confirm());
    exchange.close();
  }
}

void run_proxy(Rank& own) {
  using P = Checking<true>;
  const GroupView& view = own.view;
  for (Word sequence = 1; sequence <= kCalls * kExchangesACall; ++sequence) {
    const SlotCommand* command = nullptr;
    while (!(command = queued_command<P>(own.head(), 0, sequence))) P::relax(0);
    RL_ASSERT(memory().read(&command->call_bytes) == call_of(sequence));
    RL_ASSERT(memory().read(&command->sizes.shared) == Word{is_shared(sequence)});
    for (int peer = 0; peer < view.size; ++peer) {
      if (!contains(view.proxied, peer)) continue;
      RL_ASSERT(memory().read(&command->sizes.lines[peer]) == sequence);
      const std::byte* from =
          own.outbound + slot_offset(0, sequence, is_shared(sequence) ? view.rank : peer, view.size);
      std::byte* to = ranks[peer].inbound + slot_offset(0, sequence, view.rank, view.size);
      P::store_slot(to, P::load_slot<Pack<Word, 2>>(from));
      P::store_slot(to + kLineBytes, P::load_slot<Pack<Word, 1>>(from + kLineBytes));
      P::store_release(&ranks[peer].stripe().from[view.rank], sequence);
    }
  }
}

void set_up(int rank) {
  Rank& own = ranks[rank];
  const RankSet peers = (only(scenario.size) - 1) & ~only(rank);
  const RankSet mapped = contains(scenario.neighbours, rank) ? scenario.neighbours & peers : 0;
  own.view = {own.outbound, {}, {}, &own.state, rank, scenario.size, mapped, peers & ~mapped, 0, {}, nullptr};
  for (int peer = 0; peer < scenario.size; ++peer) {
    own.view.inbound[peer] = own.view.buffers[peer] = ranks[peer].inbound;
    memory().add_atomic(&own.stripe().from[peer], Role::signal);
    memory().add_atomic(&own.group.arrivals[peer], Role::other);
  }
  for (SlotCommand& command : own.head().queues[0]) {
    command = {};
    memory().add_atomic(&command.sequence, Role::command);
    memory().watch(&command.call_bytes);
    memory().watch(&command.sizes.shared);
    for (int peer = 0; peer < scenario.size; ++peer) memory().watch(&command.sizes.lines[peer]);
  }
  // A GPU reads these two as it does a header.
  memory().write(&own.head().abort, 0), memory().write(&own.head().now_ms, 0);
  Report& report = own.head().reports[0];
  for (const Word* word : {&own.state.sequence, &own.state.calls, &own.state.refusals, &own.head().abort,
                           &report.sequence, &report.call, &report.header.count, &report.header.shape})
    memory().add_atomic(word, Role::other);
}

/// Each rank has its kernel's threads, then its proxy if it needs one.
template <int kThreads>
struct Test : rl::test_suite<Test<kThreads>, kThreads> {
  Memory shadows;

  Test() {
    for (int rank = 0; rank < scenario.size; ++rank) set_up(rank);
  }
  void thread(unsigned index) {
    const int per_rank = kThreads / scenario.size;
    const int threads = scenario.one_thread ? 1 : scenario.size;
    const int thread = static_cast<int>(index) % per_rank;
    Rank& own = ranks[index / per_rank];
    members[index] = {&own.group, thread, threads, 0};
    if (thread >= threads) {
      if (thread == threads && own.view.proxied) run_proxy(own);
    } else if (scenario.one_thread) {
      run_kernels<Checking<true>>(own.view);
    } else {
      run_kernels<Checking<false>>(own.view);
    }
  }
};

Role role_named(std::string_view name) {
  if (name == "signal") return Role::signal;
  return name == "command" ? Role::command : Role::none;
}

int check(std::span<char*> arguments) {
  const std::string_view peers = arguments[0];
  scenario = {peers == "mixed" ? 3 : 2, peers == "proxied" ? 0U : 3U, std::string_view{arguments[1]} == "host"};
  if (arguments.size() == 5)
    (std::string_view{arguments[3]} == "release" ? relaxed_release : relaxed_acquire) = role_named(arguments[4]);

  rl::test_params params;
  params.output_stream = params.progress_stream = &std::cerr;
  params.execution_depth_limit = 20'000;
  params.iteration_count = std::stoull(arguments[2]);
  // Threads that the scenario has no use for end at once.
  const bool passed = scenario.size == 3 ? rl::simulate<Test<12>>(params) : rl::simulate<Test<6>>(params);
  std::cout << rl::test_result_str(params.test_result) << ", " << params.stop_iteration << " iterations\n";
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace tutti::models

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): an exception is a failed check
  if (argc == 4 || argc == 6) return tutti::models::check({argv + 1, argv + argc});
  std::cerr << "usage: exchange mapped|proxied|mixed host|gpu ITERATIONS [release|acquire signal|command]\n";
  return 2;
}
