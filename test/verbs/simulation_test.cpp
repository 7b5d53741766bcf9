// Random faults on random fabrics. The seed picks the fabric, the calls and the faults; threads add their own luck.

#include <cstring>
#include <optional>
#include <random>

#include "lib/base/ranks.hpp"
#include "support/variables.hpp"
#include "tutti/device.hpp"
#include "tutti/epilogue.hpp"
#include "verbs/site.hpp"

namespace tutti::test {
namespace {

/// Sums of i32 go through an epilogue, which must see each row once.
void invoke(Communicator& comm, const Signature& call, const std::byte* in, std::byte* out) {
  if (call.collective != Collective::allreduce || call.op != Op::sum || call.dtype != DType::i32)
    return harness::invoke(comm, call, in, out, {});
  std::size_t seen = 0;
  allreduce_then(comm, reinterpret_cast<const std::int32_t*>(in), reinterpret_cast<std::int32_t*>(out), call.width, 1,
                 [&seen](Rows<std::int32_t> rows) { seen += rows.count; });
  if (seen != call.width) throw std::logic_error(fmt::format("an epilogue saw {} rows of {}", seen, call.width));
}

/// A cable is cut or mended when rank 0 comes to a call, and then a little later.
struct Fault {
  std::size_t call;
  std::chrono::microseconds delay;
  Strings devices;
  std::optional<softnic::Cut> cut;
};

/// Users' traffic between the calls. Each round has a place of its own, which its receiver wipes.
class Puts {
 public:
  explicit Puts(Communicator& comm)
      : comm_(comm),
        contexts_(comm.make_contexts({.contexts = 3, .signals = 1})),
        window_(comm.make_window(place_of(kMostRounds))) {}

  /// Puts to a rank some way on, and gets the bytes back.
  void play_round() {
    const Context context{contexts_.view(), round_ % 3};
    const int step = 1 + round_ % (comm_.size() - 1);
    const WorldRank peer{(comm_.rank() + step) % comm_.size()};
    const std::size_t at = place_of(round_++);
    const WindowView& view = window_.view();
    std::ranges::fill(bytes_at(at), std::byte(round_));
    context.put(Thread{}, peer, view.at(at + kBytes), view.at(at), kBytes);
    context.put(Thread{}, peer, view.at(at + 2 * kBytes), view.at(at), kBytes, Signal{0});
    context.get(Thread{}, peer, view.at(at + 3 * kBytes), view.at(at + kBytes), kBytes);
    if (!context.wait_for_more(Thread{}, Signal{0})) comm_.check();
    expect(is_all(at + 2 * kBytes, round_), "the put has landed");
    std::ranges::fill(bytes_at(at + 2 * kBytes), std::byte{});
    if (!context.flush(Thread{})) comm_.check();
    expect(is_all(at + 3 * kBytes, round_), "the get has arrived");
  }

  void verify() const {
    for (int round = 0; round < round_; ++round) expect(is_all(place_of(round) + 2 * kBytes, 0), "no put landed twice");
  }

 private:
  static constexpr int kMostRounds = 36;
  static constexpr std::size_t kBytes = 20'000;

  static std::size_t place_of(int round) { return 4 * kBytes * round; }
  std::span<std::byte> bytes_at(std::size_t at) const { return window_.bytes().subspan(at, kBytes); }
  bool is_all(std::size_t at, int value) const {
    return std::memcmp(bytes_at(at).data(), std::string(kBytes, static_cast<char>(value)).data(), kBytes) == 0;
  }

  Communicator& comm_;
  Contexts contexts_;
  Window window_;
  int round_ = 0;
};

class Simulation {
 public:
  explicit Simulation(std::uint64_t seed) : seed_(seed), random_(seed) {
    choose_fabric();
    options_.algorithm = static_cast<Algorithm>(below(4));
    options_.order = options_.algorithm == Algorithm::ring ? Order::any : Order::fixed;
    options_.wave_mode = static_cast<WaveMode>(below(4)), options_.blocks = below(3) * below(5);
    chaos_ = {seed, chance(0.05), chance(0.02), chance(0.05), chance(0.01), chance(0.2)};
    for (int count = below(5); count > 0; --count) plan_fault();
    std::ranges::stable_sort(faults_, {}, &Fault::call);
    // Only where all must survive, since each split names a loss in its own way.
    if (const auto some = static_cast<detail::RankSet>(below(1U << size_)); below(2) == 0 && !may_split())
      first_split_ = some;
    options_.packing = below(2) == 0 ? Packing::on : Packing::off;
  }

  /// Whether every result was exact. If not, the fabric has split, and the ranks of each side give one error.
  bool run() const {
    const Strings errors = try_on(hardware_, size_, [&](Rank& rank) { take_part(rank); });
    CAPTURE(seed_, size_, errors);
    const bool exact = errors == Strings(errors.size());
    if (!exact) REQUIRE(may_split());
    // A rank that had all of its last call before the split has rightly finished.
    for (int rank = 0; rank < size_; ++rank) {
      if (errors[rank].empty()) continue;
      REQUIRE_THAT(errors[rank], says(" lost rank "));
      for (const int peer : detail::Ranks{side_of(rank)})
        if (!errors[peer].empty()) REQUIRE(errors[peer] == errors[rank]);
    }
    return exact;
  }
  bool uses_splits() const { return first_split_.has_value(); }

 private:
  static constexpr std::size_t kCalls = 24;

  int below(std::size_t limit) { return static_cast<int>(random_() % limit); }
  double chance(double most) { return below(2) * most * below(101) / 100; }

  void choose_fabric() {
    switch (below(4)) {
      case 0:
        size_ = 2 + below(3), hardware_ = softnic::roce_rails(size_, 2 + below(2));
        break;
      case 1:
        size_ = 2 + below(3), hardware_ = softnic::spark_chain(size_);
        break;
      case 2:
        size_ = 4, hardware_ = softnic::spark_ring(4, Forwarding::nic), options_.peer_hca_maps = kUsualMaps;
        break;
      default:
        size_ = 2 + below(5), hardware_ = softnic::spark_ring(size_);
    }
  }

  /// One device, or all of a node's on one cable.
  void plan_fault() {
    const softnic::Device& first = hardware_[below(hardware_.size())];
    Strings devices{first.name};
    for (const softnic::Device& other : hardware_)
      if (&other != &first && other.segment == first.segment && node_of(other) == node_of(first) && below(3) != 0)
        devices.push_back(other.name);
    const std::size_t call = below(kCalls);
    faults_.push_back({call, below(500) * 1us, devices, static_cast<softnic::Cut>(below(3))});
    // Most runs are to survive, since that is the harder part.
    if (may_split() && below(4) != 0) {
      faults_.pop_back();
    } else if (below(2) == 0) {
      faults_.push_back({call + below(kCalls - call), below(4) * 100ms, devices, std::nullopt});
    }
  }

  static int node_of(const softnic::Device& device) { return device.name[4] - '0'; }

  bool may_split() const { return side_of(0) != detail::ranks_below(size_); }

  /// The ranks to which the cuts together leave `rank` a route.
  detail::RankSet side_of(int rank) const {
    std::set<std::string> cut;
    for (const Fault& fault : faults_) cut.insert(fault.devices.begin(), fault.devices.end());
    const auto joined = [&](const softnic::Device& a, const softnic::Device& b) {
      // Paths join like PCIe link to like.
      return a.active && b.active && a.segment == b.segment && a.pcie_link % 2 == b.pcie_link % 2 &&
             !cut.contains(a.name) && !cut.contains(b.name);
    };
    detail::RankSet reached = detail::only(rank);
    for (int pass = 0; pass < size_; ++pass)
      for (const softnic::Device& a : hardware_)
        for (const softnic::Device& b : hardware_)
          if (detail::contains(reached, node_of(a)) && joined(a, b)) reached |= detail::only(node_of(b));
    return reached;
  }

  void meddle(const std::atomic<std::size_t>& call) const {
    for (const Fault& fault : faults_) {
      while (call < fault.call) std::this_thread::sleep_for(50us);
      std::this_thread::sleep_for(fault.delay);
      for (const std::string& device : fault.devices)
        fault.cut ? softnic::cut_cable(device, *fault.cut) : softnic::set_cable(device, true);
    }
  }

  void configure(Options& options) const {
    options.algorithm = options_.algorithm, options.order = options_.order, options.blocks = options_.blocks;
    options.wave_mode = options_.wave_mode, options.wave_threshold = 4096,
    options.peer_hca_maps = options_.peer_hca_maps, options.packing = options_.packing;
    if (!std::getenv("TUTTI_LOG")) options.log = LogLevel::off;
  }

  /// Ranks close at their own pace and in their own order, while others may still need them.
  void close(Rank& rank, Communicator& comm, std::optional<Communicator>& half) const {
    const std::uint64_t own = seed_ >> rank.index();
    if (own % 4 == 0) std::this_thread::sleep_for(own % 16 * 1ms);
    if (half && own % 2 == 0) half->close();
    comm.close();
  }

  void take_part(Rank& rank) const {
    configure(rank.options);
    Communicator comm{rank.options};
    std::optional<Puts> puts;
    if (seed_ % 3 == 0) puts.emplace(comm);
    std::optional<Communicator> half;
    const auto split = [&] {
      if (first_split_) half = comm.split(detail::contains(*first_split_, rank.index()) ? 0 : 1);
    };
    split();
    rank.meet();
    std::atomic<std::size_t> call = 0;
    std::jthread meddler;
    if (rank.index() == 0) softnic::set_chaos(chaos_), meddler = std::jthread{[&] { meddle(call); }};
    // A second kind of fault beside those: one rank's proxy stands still for a while.
    std::jthread freezer;
    if (seed_ % 5 == 0 && std::cmp_equal(seed_ / 5 % size_, rank.index()))
      freezer = std::jthread{[&] {
        std::this_thread::sleep_for(seed_ % 7 * 1ms);
        const FrozenProxy frozen{rank.index()};
        std::this_thread::sleep_for(200ms);
      }};

    const auto caller = [&](const Signature& signature, const std::byte* in, std::byte* out, Stream) {
      ++call;
      if (puts) puts->play_round();
      invoke(half ? *half : comm, signature, in, out);
    };
    const auto play_random = [&](std::uint64_t seed, std::size_t calls) {
      Rank member = rank;
      if (half) member.options.rank = half->rank(), member.options.size = half->size();
      play(member, random_script(seed, member, calls, 1 << 19), caller, [] {});
    };
    // Twice, with time between for a path to come back.
    const auto rounds = [&] {
      play_random(seed_, kCalls);
      if (meddler.joinable()) meddler.join();
      if (freezer.joinable()) freezer.join();
      if (seed_ % 4 == 0) std::this_thread::sleep_for(300ms);
      split();  // of what the faults have left
      play_random(~seed_, kCalls / 2);
      if (puts) puts->verify();
      close(rank, comm, half);
    };
    try {
      rounds();
    } catch (...) {
      call = kCalls;
      throw;
    }
  }

  std::uint64_t seed_;
  std::mt19937_64 random_;
  int size_ = 0;
  Hardware hardware_;
  Options options_;
  softnic::Chaos chaos_;
  std::vector<Fault> faults_;
  std::optional<detail::RankSet> first_split_;  // if the calls are made in two
};

void simulate(std::uint64_t seeds) {
  std::uint64_t exact = 0;
  std::uint64_t in_splits = 0;
  for (std::uint64_t index = 0; index < seeds; ++index) {
    const Simulation simulation{test_seed() * seeds + index};
    exact += simulation.run(), in_splits += simulation.uses_splits();
  }
  fmt::print("{} seeds: {} exact, {} of them in splits, and {} with a lost peer\n", seeds, exact, in_splits,
             seeds - exact);
  CHECK(exact > seeds / 2);
}

TEST_CASE("random faults end in exact results, or in a clear error on all ranks", "[simulation]") { simulate(40); }

TEST_CASE("250 seeds of random faults", "[.]") { simulate(250); }

TEST_CASE("one seed of random faults", "[.]") { Simulation{test_seed()}.run(); }

}  // namespace
}  // namespace tutti::test
