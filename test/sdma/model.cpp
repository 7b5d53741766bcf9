// The kernels' own code for SDMA queues, under Relacy, which tries interleavings and the stale reads that C++ allows.
// Two threads and an engine share a ring of eight packets. Each weakened platform must fail.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <utility>
#include <vector>

#include "tutti/detail/platform/host.hpp"
#include "tutti/detail/protocol/rma.hpp"
// It redefines keywords, and so comes last.
#include <relacy/relacy.hpp>

namespace {

using namespace tutti::detail;

constexpr int kSize = 2, kPeer = 1, kWriters = 2, kPuts = 2, kCapacity = 8;
constexpr std::uint32_t kThreshold = 8;

/// Only its addresses are used: the words that are shared are Relacy's.
struct Layout {
  Layout() {
    view.contexts = 1, view.signals = 1, view.world.size = kSize;
    view.comm = {.head = &head,
                 .outbound = reinterpret_cast<std::byte*>(&outbound),
                 .inbound = {own.data(), peers.data()},
                 .buffers = {},
                 .state = &state,
                 .inbound_bytes = 0,
                 .proxied = 0,
                 .copied = only(kPeer),
                 .copy_threshold = kThreshold,
                 .copies_by_sdma = true,
                 .paths = {1, 1}};
    state.sdma[kPeer] = {ring.data(), &write_pointer, &doorbell, view.comm.done_word(kPeer, 0), kCapacity, 0};
  }
  std::uint64_t* cell(int index) { return reinterpret_cast<std::uint64_t*>(&peers[line_offset(0, kSize)]) + index; }

  OutboundHead head{};
  RmaOutboundHead outbound{};
  DeviceState state{};
  std::vector<std::byte> own{windows_offset(kSize)}, peers{own};
  std::array<sdma::Packet, kCapacity> ring{};
  std::uint64_t write_pointer = 0, doorbell = 0;
  tutti::ContextsView view{};
};
Layout* layout;

enum class Weak : std::uint8_t { nothing, doorbell, turn, done };
Weak weak;

struct Atomics {
  rl::atomic<std::uint64_t>& at(const std::uint64_t* address) {
    const auto index = std::ranges::find(addresses, address) - addresses.begin();
    RL_ASSERT(std::cmp_less(index, addresses.size()));
    return words[index];
  }

  static inline std::vector<const std::uint64_t*> addresses;
  std::array<rl::atomic<std::uint64_t>, 48> words;
};
Atomics* words;

struct Model {
  static std::uint64_t load_relaxed(const std::uint64_t* at) { return words->at(at).load(rl::mo_relaxed, RL_INFO); }
  static std::uint64_t load_acquire(const std::uint64_t* at) {
    const bool is_weak = weak == Weak::done && at == layout->state.sdma[kPeer].done;
    return words->at(at).load(is_weak ? rl::mo_relaxed : rl::mo_acquire, RL_INFO);
  }
  static void store_relaxed(std::uint64_t* at, std::uint64_t value) {
    words->at(at).store(value, rl::mo_relaxed, RL_INFO);
  }
  static void store_release(std::uint64_t* at, std::uint64_t value) {
    const bool is_weak = (weak == Weak::doorbell && at == &layout->doorbell) ||
                         (weak == Weak::turn && at == &layout->state.sdma[kPeer].rung);
    words->at(at).store(value, is_weak ? rl::mo_relaxed : rl::mo_release, RL_INFO);
  }
  static void add_release(std::uint64_t* at, std::uint64_t value) {
    words->at(at).fetch_add(value, rl::mo_release, RL_INFO);
  }
  static std::uint64_t fetch_add(std::uint64_t* at, std::uint64_t value) {
    return words->at(at).fetch_add(value, rl::mo_relaxed, RL_INFO);
  }
  static std::uint64_t exchange(std::uint64_t* at, std::uint64_t value) {
    return words->at(at).exchange(value, rl::mo_relaxed, RL_INFO);
  }
  static bool any_in_lockstep(bool value) { return value; }
  static void relax(std::uint64_t) { rl::yield(1, RL_INFO); }
};

/// Relacy reports any unordered pair of accesses to a source or a target.
struct Queue : rl::test_suite<Queue, kWriters + 2> {
  void before() {  // NOLINT(bugprone-derived-method-shadowing-base-method): that is how Relacy finds it
    words = &shared;
    for (auto& word : shared.words) word.store(0, rl::mo_relaxed, RL_INFO);
    for (int put = 0; put < kWriters * kPuts; ++put) sources[put](RL_INFO) = targets[put](RL_INFO) = 0;
  }

  void thread(unsigned index) {
    if (index < kWriters) return write(static_cast<int>(index));
    index == kWriters ? serve() : read();
  }

  /// Its signal may go by a store or through the queue. Its flush must cover its own puts, whatever the other does.
  void write(int writer) {
    const RmaOps<Model> rma{layout->view, 0};
    for (std::uint32_t put = writer * kPuts; std::cmp_less(put, (writer + 1) * kPuts); ++put) {
      sources[put](RL_INFO) = 1;
      rma.dispatch(kPeer, {.source = put, .target = put, .bytes = kThreshold});
      rma.dispatch(kPeer, {.amount = 1ULL << put, .kind = Command::Kind::signal, .signal = 0});
    }
    RL_ASSERT(rma.drain(kPeer));
    for (int put = writer * kPuts; put < (writer + 1) * kPuts; ++put) sources[put](RL_INFO) = 2;
    finished.fetch_add(1, rl::mo_relaxed, RL_INFO);
  }

  void serve() {
    for (std::uint64_t next = 0; finished.load(rl::mo_relaxed, RL_INFO) != kWriters; rl::yield(1, RL_INFO)) {
      const std::uint64_t rung = Model::load_acquire(&layout->doorbell) / sizeof(sdma::Packet);
      RL_ASSERT(rung >= next && rung - next < kCapacity);
      RL_ASSERT(Model::load_relaxed(&layout->write_pointer) / sizeof(sdma::Packet) >= rung);
      for (; next < rung; ++next) run(layout->ring[next % kCapacity]);
    }
  }

  void run(const sdma::Packet& place) {
    const auto word = [&](int index) { return Model::load_relaxed(&place.words[index]); };
    if (const std::uint64_t first = word(0); static_cast<std::uint32_t>(first) != 0) {
      const std::uint64_t second = word(1);
      return Model::add_release(std::bit_cast<std::uint64_t*>(first >> 32 | second << 32), second >> 32 | word(2)
                                                                                                              << 32);
    }
    const std::uint64_t put = word(2) - sdma::address_of(layout->own.data());
    RL_ASSERT(put < sources.size() && word(3) == sdma::address_of(&layout->peers[put]) && targets[put](RL_INFO) == 0);
    targets[put](RL_INFO) = sources[put](RL_INFO);
  }

  /// The peer. Each put's signal is a bit.
  void read() {
    for (std::uint64_t seen = 0; seen != (1U << kWriters * kPuts) - 1; rl::yield(1, RL_INFO)) {
      seen = Model::load_acquire(layout->cell(0)) + Model::load_acquire(layout->cell(kSize));
      for (int put = 0; put < kWriters * kPuts; ++put) RL_ASSERT(!(seen >> put & 1) || targets[put](RL_INFO) == 1);
    }
  }

  Atomics shared;
  rl::atomic<int> finished{0};
  std::array<rl::var<int>, std::size_t{kWriters} * kPuts> sources, targets;
};

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  static Layout only_layout;
  layout = &only_layout;
  DeviceState& state = layout->state;
  Atomics::addresses = {&layout->head.abort,
                        &layout->head.now_ms,
                        &layout->head.timeout_ms,
                        &layout->head.users_report.wait,
                        &layout->write_pointer,
                        &layout->doorbell,
                        state.sdma[kPeer].done,
                        &state.sdma[kPeer].rung,
                        &state.queues[kPeer][0].taken,
                        &state.queues[kPeer][0].done,
                        layout->cell(0),
                        layout->cell(kSize)};
  for (const sdma::Packet& packet : layout->ring)
    for (const std::uint64_t& word : packet.words) Atomics::addresses.push_back(&word);

  bool is_right = true;
  for (const auto& [which, name] : {std::pair{Weak::nothing, "nothing"},
                                    {Weak::doorbell, "the doorbell"},
                                    {Weak::turn, "the turn"},
                                    {Weak::done, "the look at what is done"}}) {
    rl::ostringstream history;
    rl::test_params parameters;
    parameters.iteration_count = 20'000, parameters.execution_depth_limit = 20'000;
    parameters.output_stream = parameters.progress_stream = &history;
    weak = which;
    const bool holds = rl::simulate<Queue>(parameters);
    std::printf("with %s weakened: %s\n", name, rl::test_result_str(parameters.test_result));
    if (!holds && which == Weak::nothing) std::puts(history.str().c_str());
    is_right &= holds == (which == Weak::nothing);
  }
  return is_right ? 0 : 1;
}
