// Times tutti, NCCL and the reference protocol side by side: real kernels and real proxies, over the stand-in NIC.
// Ranks are threads, because kernels of separate processes take turns on one GPU instead of running together.

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "bench/arena.hpp"
#include "bench/floor.hpp"
#include "lib/base/error.hpp"
#include "lib/base/names.hpp"
#include "lib/base/number.hpp"
#include "lib/base/text.hpp"
#include "softnic/softnic.hpp"

namespace tutti::bench {
namespace {

using detail::fail;
using Row = std::vector<double>;

/// Of one rank's logits.
constexpr std::size_t kRowWidth = 38720;

struct Flags {
  int ranks = 4;
  std::vector<std::size_t> kib{1, 2, 4, 8, 16, 32, 48, 64, 128, 256, 512, 1024, 1536, 2048, 4096, 8192, 65536};
  std::vector<std::size_t> gather_rows;
  std::vector<std::string> collectives{"allreduce"}, inputs{"bell"};
  std::size_t offset = 0;
  Mode mode = Mode::back_to_back;
  bool details = false;
  std::vector<std::string> contenders{"tutti",       "nccl",        "nccl:LL",     "nccl:Simple",  "reference:1",
                                      "reference:2", "reference:4", "reference:8", "reference:16", "reference:32"};
  std::string nccl = "libnccl.so.2";
};

std::unique_ptr<Contender> make_contender(const Flags& flags, const std::string& name) {
  std::vector parts = detail::split(name, ":");
  parts.resize(3);
  if (parts[0] == "nccl") return make_nccl(flags.ranks, flags.nccl, std::string{parts[1]});
  const int blocks = detail::parse_number<int>(parts[1]).value_or(0);
  if (parts[0] == "reference" && blocks > 0 && (flags.ranks == 2 || flags.ranks == 4))
    return make_reference(flags.ranks, blocks);
  const auto algorithm = detail::parse_name<Algorithm>(parts[2].empty() ? "auto" : parts[2]);
  const std::map<std::string_view, Packing> packings{{"tutti", Packing::automatic},
                                                     {"relayed", Packing::automatic},
                                                     {"cut", Packing::automatic},
                                                     {"packed", Packing::on},
                                                     {"plain", Packing::off}};
  if (!packings.contains(parts[0]) || !algorithm) fail("contender {:?} is unknown; see --help", name);
  auto contender = make_tutti(flags.ranks, *algorithm, blocks, packings.at(parts[0]));
  if (parts[0] == "cut")
    for (const char* const device : {"node0_rocep1s0f0", "node0_roceP2p1s0f0"}) softnic::set_cable(device, false);
  return contender;
}

/// The sizes of one collective on one kind of input.
struct Table {
  std::string input;
  std::vector<Job> jobs;
  std::map<std::string, Row> best{};  // of each family's variants
};

std::vector<Job> jobs_of(const Flags& flags, const std::string& collective) {
  std::vector<Job> jobs;
  jobs.reserve(flags.gather_rows.size() + flags.kib.size());
  for (const std::size_t rows : flags.gather_rows)
    jobs.push_back({Collective::allgather, rows * kRowWidth, rows, flags.offset});
  for (const std::size_t kib : jobs.empty() ? flags.kib : std::vector<std::size_t>{}) {
    Job job{detail::parse_name<Collective>(collective).value_or(Collective::allreduce), 1, 1, flags.offset};
    job.count = (kib << 10) / job.bytes(flags.ranks);
    jobs.push_back(job);
  }
  return jobs;
}

template <class Measure>
Row print_row(const std::string& name, const std::vector<Job>& jobs, Measure measure) {
  Row row(jobs.size());
  std::ranges::transform(jobs, row.begin(), measure);
  fmt::print("# {:40}{:8.1f}\n", name, fmt::join(row, ""));
  std::fflush(stdout);
  return row;
}

void print_details(Arena& arena, Contender& contender, const std::vector<Job>& jobs) {
  std::vector<Arena::Details> all(jobs.size());
  std::ranges::transform(jobs, all.begin(), [&](const Job& job) { return arena.details(contender, job); });
  using D = Arena::Details;
  for (const auto& [name, figure] : {std::pair{"median call", &D::median},
                                     {"99th percentile", &D::p99},
                                     {"eager", &D::eager},
                                     {"host's time", &D::host},
                                     {"an empty launch's", &D::empty_launch}})
    print_row(fmt::format("  {}", name), jobs,
              [&, member = figure](const Job& job) { return all[&job - jobs.data()].*member; });
}

/// A line a size, as gnuplot reads it.
void print_summary(const Table& table, const Floor& floor, int ranks) {
  const auto& [input, jobs, best] = table;
  fmt::print("# {} of {}\n", detail::name_of(jobs[0].collective), input);
  fmt::print("{:>10}{:>10}", "KiB", "floor");
  for (const auto& [family, times] : best) fmt::print("{:>10}", family);
  const bool has_ratio = best.contains("tutti") && (best.contains("nccl") || best.contains("reference"));
  fmt::print("{}\n", has_ratio ? "  rival/tutti" : "");
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    fmt::print("{:10}{:10.1f}", jobs[i].bytes(ranks) >> 10, floor.of(jobs[i], ranks));
    double rival = INFINITY;
    for (const auto& [family, times] : best) {
      fmt::print("{:10.1f}", times[i]);
      if (family == "nccl" || family == "reference") rival = std::min(rival, times[i]);
    }
    fmt::print("{}\n", has_ratio ? fmt::format("{:13.2f}", rival / best.at("tutti")[i]) : "");
  }
}

void run(const Flags& flags) {
  if (harness::count_gpus() == 0) fail("there is no GPU");
  std::map<std::string, Inputs> inputs;
  std::vector<Table> tables;
  for (const std::string& input : flags.inputs) {
    inputs.try_emplace(input, input, flags.ranks);
    for (const std::string& collective : flags.collectives) tables.push_back({input, jobs_of(flags, collective)});
  }
  Arena arena{flags.ranks, tables[0].jobs, flags.mode};
  softnic::install(softnic::infiniband_switch(flags.ranks, kDevicesANode));
  const Floor floor = Floor::measure(flags.ranks);
  fmt::print("# {} ranks on {}, bf16 in graph replay, microseconds a call\n", flags.ranks, harness::gpu_name(0));
  fmt::print("# a launch {:.2f}, from GPU to CPU and back {:.2f}, a write {:.2f} and {:.1f} GB/s a rank\n",
             floor.launch, floor.round_trip, floor.latency, floor.bytes_per_us / 1000);
  print_row("KiB", tables[0].jobs, [&](const Job& job) { return static_cast<double>(job.bytes(flags.ranks)) / 1024; });

  bool on_ring = false;
  for (const std::string& name : flags.contenders) {
    // Either way a node has two PCIe links. NCCL never lets go of its devices, so it must come after any change.
    if (const bool ring = name.starts_with("relayed") || name.starts_with("cut"); std::exchange(on_ring, ring) || ring)
      softnic::install(ring ? softnic::spark_ring(flags.ranks)
                            : softnic::infiniband_switch(flags.ranks, kDevicesANode));
    std::unique_ptr<Contender> contender;
    for (auto& [input, jobs, best] : tables) {
      if (name.starts_with("reference") && jobs[0].collective != Collective::allreduce) continue;
      if (!contender) contender = make_contender(flags, name);
      arena.take(inputs.at(input));
      const Row row = print_row(fmt::format("{} {} {}", name, detail::name_of(jobs[0].collective), input), jobs,
                                [&](const Job& job) { return arena.replayed(*contender, job); });
      Row& family = best.try_emplace(name.substr(0, name.find(':')), row).first->second;
      std::ranges::transform(family, row, family.begin(), std::ranges::min);
      if (flags.details && !name.starts_with("nccl")) print_details(arena, *contender, jobs);
    }
  }
  for (const Table& table : tables) print_summary(table, floor, flags.ranks);
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) try {
  tutti::bench::Flags flags;
  CLI::App app{"Times tutti, NCCL and the reference protocol on one GPU, over the stand-in NIC. It needs 16 cores."};
  app.add_option("-n,--ranks", flags.ranks, "The reference takes 2 or 4")->check(CLI::Range(2, 8));
  app.add_option("-k,--kib", flags.kib, "Sizes of the larger buffer in KiB")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1, 64 << 10));
  app.add_option("-c,--collectives", flags.collectives, "A send goes to the next rank, beside a recv")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"allreduce", "reduce_scatter", "allgather", "alltoall", "broadcast", "send"}));
  app.add_option("-i,--inputs", flags.inputs, "Each is bell, random, or a file from record.py")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("-g,--gather", flags.gather_rows, "Instead, all-gather so many rows of 38720 along the last dimension")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1, 96));
  app.add_option("--offset", flags.offset, "Misalign the buffers by so many elements, which only tutti is sure to take")
      ->check(CLI::Range(0, 7));
  using tutti::bench::Mode;
  const std::map<std::string, Mode> modes{{"between", Mode::between}, {"beside", Mode::beside}};
  CLI::Option* const mode =
      app.add_option("-m,--mode", flags.mode,
                     "Time each call between two dependent kernels, or beside one that streams memory")
          ->transform(CLI::CheckedTransformer(modes));
  app.add_flag("-d,--details", flags.details, "Also time single calls and eager ones, except NCCL's")->excludes(mode);
  app.add_option("--nccl", flags.nccl, "NCCL's library");
  app.add_option("contenders", flags.contenders,
                 "tutti[:BLOCKS[:ALGORITHM]], the same on a ring as relayed[:...] and with a cable pulled as "
                 "cut[:...], or with packing on or off as "
                 "packed[:...] and plain[:...]; nccl[:PROTOCOL] or reference:BLOCKS");
  CLI11_PARSE(app, argc, argv);
  tutti::bench::run(flags);
  std::fflush(stdout);
  std::_Exit(0);  // NCCL's threads are still running
} catch (const std::exception& error) {
  std::fprintf(stderr, "\nside-by-side: %s\n", error.what());  // NOLINT(modernize-use-std-print): it must not throw
  std::_Exit(1);
}
