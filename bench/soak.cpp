// Makes very many small calls, each with a new payload, checks every result, and watches resident memory.

#include "bench/soak.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <array>
#include <cstdlib>
#include <fstream>

#include "lib/options/values.hpp"
#include "tools/harness/mock_engine.hpp"
#include "tools/harness/threads.hpp"
#include "tutti/tutti.hpp"

namespace tutti::bench::soak {
namespace {

/// The calls of a round, which on a GPU is one graph.
constexpr std::uint32_t kRound = 125;
constexpr std::uint32_t kMostWords = 8201;
/// Keeps the launch queue from filling, where one rank's launch could hold up another's.
constexpr std::uint64_t kRoundsInFlight = 2;

struct Flags {
  std::uint64_t calls = 1'000'000;
  int ranks = 2;
  std::string device;
  long slack_kib = 256;
  bool plant = false;
};

long resident_kib() {
  long total = 0;
  long resident = 0;
  std::ifstream{"/proc/self/statm"} >> total >> resident;
  return resident * (sysconf(_SC_PAGESIZE) >> 10);
}

/// One rank's calls and their checks.
class Soaker {
 public:
  Soaker(const Options& options, harness::MockEngine& engine, const harness::Meet& meet)
      : engine_(engine), on_gpu_(options.device != Device::host()), comm_(options) {
    const std::size_t words = (kMostWords + 4) * (1 + options.size);
    std::byte* memory = engine.allocate(256 + 4 * words).data();
    tally_ = reinterpret_cast<Tally*>(memory);
    const Tally zero{};
    engine.copy(memory, detail::bytes_of(zero));
    for (std::uint32_t i = 0; i < kRound; ++i) steps_[i] = make_step(i, reinterpret_cast<std::uint32_t*>(memory + 256));
    turn({}, steps_[0]);  // which also loads the kernel, while no rank spins
    engine.synchronize();
    meet();
    round_ = engine.capture([this] { make_round(); });
    meet();
  }

  void run(std::uint64_t rounds) {
    for (std::uint64_t round = 1; round <= rounds; ++round) {
      round_();
      if (round % kRoundsInFlight != 0 && round != rounds) continue;
      engine_.synchronize();
      comm_.check();
    }
  }

  /// Flips a bit of the next call's input.
  void plant_fault() {
    std::array<std::byte, 1> byte{};
    auto* input = reinterpret_cast<std::byte*>(steps_[0].in);
    engine_.copy(byte.data(), {input, 1});
    byte[0] ^= std::byte{1};
    engine_.copy(input, byte);
  }

  Tally tally() {
    Tally copy{};
    engine_.copy(detail::writable_bytes_of(copy).data(), std::as_bytes(std::span{tally_, 1}));
    return copy;
  }

 private:
  /// Most are tiny, since the protocol is what wears. One reaches further contexts, and some are in place or
  /// misaligned.
  Step make_step(std::uint32_t index, std::uint32_t* memory) const {
    const std::uint32_t dice = noise(0, 0, index + 1);
    std::uint32_t words = 1 + dice % (index % 8 == 7 ? 512 : 48);
    if (index == 62) words = kMostWords;
    Step step{static_cast<Kind>(index % 5), words, comm_.rank(), comm_.size(), memory, memory + kMostWords + 4};
    if (index % 3 == 0) step.out += (index + step.rank) % 4;
    if (index % 7 == 3) step.in = step.out + (step.kind == Kind::gather ? step.rank * words : 0);
    return step;
  }

  void make_round() {
    for (std::uint32_t i = 0; i < kRound; ++i) call(steps_[i]), turn(steps_[i], steps_[(i + 1) % kRound]);
  }

  void call(const Step& step) {
    const Stream stream = engine_.stream();
    const std::size_t words = step.words;
    switch (step.kind) {
      case Kind::sum_u32:
        comm_.allreduce(step.in, step.out, words, stream);
        break;
      case Kind::max_u32:
        comm_.allreduce(step.in, step.out, words, Op::max, stream);
        break;
      case Kind::sum_f32:
        comm_.allreduce(step.in, step.out, words, DType::f32, stream);
        break;
      case Kind::sum_bf16:
        comm_.allreduce(step.in, step.out, 2 * words, DType::bf16, stream);
        break;
      case Kind::gather:
        comm_.allgather(step.in, step.out, words, stream);
        break;
    }
  }

  void turn(const Step& done, const Step& next) {
    if constexpr (SOAK_WITH_CUDA) {
      if (on_gpu_) {
        turn_on_gpu(done, next, tally_, engine_.stream());
        return;
      }
    }
    if (tally_->wrong == 0) tally_->first_wrong_call = tally_->calls;
    tally_->wrong += count_wrong(done, tally_->calls, 0, 1);
    tally_->calls += done.words != 0;
    fill(next, tally_->calls, 0, 1);
  }

  harness::MockEngine& engine_;
  bool on_gpu_;
  Communicator comm_;
  Tally* tally_ = nullptr;
  std::array<Step, kRound> steps_{};
  harness::MockEngine::Work round_;
};

bool run(const Flags& flags) {
  Options common = Options::from_env();
  if (!flags.device.empty()) common.device = detail::parse_device(flags.device);
  if (common.device != Device::host() && harness::count_gpus() == 0) throw Error("there is no GPU");
  const harness::ReservedPort port;
  common.size = flags.ranks, common.address = port.address();

  const std::uint64_t rounds = std::max<std::uint64_t>((flags.calls + kRound - 1) / kRound, 4);
  const std::uint64_t warm_up = std::max<std::uint64_t>(rounds / 10, 2);  // by then every ring has been touched
  std::vector<Tally> tallies(static_cast<std::size_t>(flags.ranks));
  std::vector<long> resident;
  resident.reserve(3);
  const detail::Time start = detail::Clock::now();

  harness::throw_any(harness::run_threads(flags.ranks, [&](int rank, const harness::Meet& meet) {
    Options options = common;
    options.rank = rank;
    if (std::getenv("SOFTNIC_NODES")) options.hca = fmt::format("node{}_", rank);
    const auto engine = harness::make_engine(options.device);
    Soaker soaker{options, *engine, meet};
    const auto report = [&](std::string_view when) {
      meet();
      tallies[rank] = soaker.tally();
      meet();
      if (rank == 0) {
        unsigned long long wrong = 0;
        for (const Tally& tally : tallies) wrong += tally.wrong;
        fmt::print("{:13} {:7.1f} s {:11} calls {:6} wrong words {:9} KiB resident\n", when,
                   detail::Seconds{detail::Clock::now() - start}.count(), tallies[0].calls, wrong,
                   resident.emplace_back(resident_kib()));
        std::fflush(stdout);
      }
    };
    report("at the start");
    meet();
    soaker.run(warm_up);
    report("after warm-up");
    if (flags.plant && rank == 0) soaker.plant_fault();
    meet();
    soaker.run(rounds - warm_up);
    report("at the end");
    meet();
  }));

  bool good = true;
  const auto report = [&](const std::string& text) { fmt::print("FAILED: {}\n", text), good = false; };
  for (int rank = 0; rank < flags.ranks; ++rank) {
    const Tally& tally = tallies[rank];
    if (tally.wrong) report(fmt::format("rank {} first saw a wrong word in call {}", rank, tally.first_wrong_call));
    if (tally.calls != rounds * kRound)
      report(fmt::format("rank {} checked {} calls of {}", rank, tally.calls, rounds * kRound));
  }
  if (const long growth = resident[2] - resident[1]; growth > flags.slack_kib)
    report(fmt::format("resident memory grew by {} KiB after warm-up", growth));
  return good;
}

}  // namespace
}  // namespace tutti::bench::soak

int main(int argc, char** argv) try {
  tutti::bench::soak::Flags flags;
  CLI::App app{"Checks many calls with changing payloads, on ranks that are threads. It reads TUTTI_* as tests do."};
  app.add_option("-c,--calls", flags.calls, "Rounded up to rounds of 125; the first tenth is the warm-up");
  app.add_option("-n,--ranks", flags.ranks)->check(CLI::Range(2, 16));
  app.add_option("--device", flags.device, "host, or cuda to replay a graph");
  app.add_option("--slack", flags.slack_kib, "KiB by which resident memory may grow after warm-up");
  app.add_flag("--plant", flags.plant, "Flip one bit of one input, to see the soak fail");
  CLI11_PARSE(app, argc, argv);
  return tutti::bench::soak::run(flags) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "soak: %s\n", error.what());  // NOLINT(modernize-use-std-print): it must not throw
  return 1;
}
