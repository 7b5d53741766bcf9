// `tutti bench`: nccl-tests' flags and columns, with the median and p99 beside them.

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "lib/base/error.hpp"
#include "lib/base/names.hpp"
#include "lib/options/values.hpp"
#include "tools/harness/mock_engine.hpp"
#include "tools/tutti/commands.hpp"
#include "tools/tutti/hosts.hpp"
#include "tools/tutti/measure.hpp"

namespace tutti::cli {
namespace {

using detail::Collective;
using detail::fail;
using detail::name_of;

/// nccl-tests' names, in DType's order.
constexpr auto kTypeNames = detail::words("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
                                          "f8e4m3", "f8e5m2", "half", "bfloat16", "float", "double");

constexpr std::string_view kCollectives = "allreduce, allgather, reduce_scatter, reduce, broadcast or alltoall";

struct BenchFlags {
  std::size_t least = 1 << 10, most = 8 << 20, factor = 2;
  std::string collective = "allreduce", dtype = "float", op = "sum", device = "auto";
  int threads = 1;
  bool json = false;
  Sweep sweep;
};

template <class Enum>
Enum parse_flag(std::string_view flag, std::string_view word) {
  const auto value = detail::parse_name<Enum>(word);
  if (!value) fail("{} is {:?}; expected {}", flag, word, detail::one_of<Enum>());
  return *value;
}

template <class Enum>
std::vector<Enum> one_or_all(std::string_view flag, std::string_view word) {
  if (word != "all") return {parse_flag<Enum>(flag, word)};
  std::vector<Enum> all(detail::names(Enum{}).size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Enum>(i);
  return all;
}

Sweep make_sweep(const BenchFlags& flags) {
  if (flags.least > flags.most) fail("-b is {} and -e is {}; expected -b to be at most -e", flags.least, flags.most);
  if (flags.most > detail::kMaxCallBytes) fail("-e is {}; expected less than 2^40 bytes", flags.most);
  Sweep sweep = flags.sweep;
  for (std::size_t bytes = flags.least; bytes <= flags.most; bytes = std::max<std::size_t>(bytes * flags.factor, 1))
    sweep.sizes.push_back(bytes);
  sweep.collective = detail::parse_name<Collective>(flags.collective).value_or(Collective::barrier);
  if (!has_users_data(sweep.collective) || sweep.collective == Collective::allgatherv ||
      sweep.collective > Collective::alltoall)
    fail("--collective is {:?}; expected {}", flags.collective, kCollectives);
  const auto alias = std::ranges::find(kTypeNames, CLI::ignore_case(flags.dtype)) - kTypeNames.begin();
  sweep.dtypes = std::cmp_less(alias, kTypeNames.size()) ? std::vector{static_cast<DType>(alias)}
                                                         : one_or_all<DType>("-d", flags.dtype);
  sweep.ops = has_op(sweep.collective) ? one_or_all<Op>("-o", flags.op) : std::vector{Op::sum};
  return sweep;
}

/// Prints rows as they come, or keeps them for one JSON document.
class Report {
 public:
  Report(const Sweep& sweep, int ranks, const std::string& device, bool json)
      : collective_(sweep.collective), ranks_(ranks), json_(json) {
    document_ = {{"version", TUTTI_VERSION},
                 {"collective", name_of(sweep.collective)},
                 {"ranks", ranks},
                 {"device", device},
                 {"calls", sweep.calls},
                 {"graph_replays", sweep.replays},
                 {"rows", nlohmann::json::array()}};
    title_ =
        fmt::format("tutti {}: {} on {} ranks, {}, {}", TUTTI_VERSION, name_of(sweep.collective), ranks, device,
                    sweep.replays == 0 ? fmt::format("{} eager calls", sweep.calls)
                                       : fmt::format("{} replays of a graph of {} calls", sweep.replays, sweep.calls));
  }

  void add(const Row& row) {
    if (!json_ && document_["rows"].empty()) print_head();
    wrong_ += row.out_of_place.wrong + row.in_place.wrong;
    const std::string_view type = kTypeNames[static_cast<std::size_t>(row.dtype)];
    const std::string op = has_op(collective_) ? name_of(row.op) : "none";
    nlohmann::ordered_json entry{{"size", row.bytes}, {"count", row.count}, {"type", type}, {"redop", op}};
    std::string line =
        fmt::format("{:12} {:12} {:>9} {:>6} {:5}", row.bytes, row.count, type, op, has_root(collective_) ? 0 : -1);
    for (const auto& [name, placement] :
         {std::pair{"out_of_place", row.out_of_place}, std::pair{"in_place", row.in_place}}) {
      const double algbw = static_cast<double>(row.bytes) / placement.mean / 1e3;
      const double busbw = algbw * bus_factor();
      entry[name] = {
          {"time_us", placement.mean}, {"algbw_gbs", algbw}, {"busbw_gbs", busbw}, {"wrong", placement.wrong}};
      line += fmt::format("  {:9.2f} {:7.2f} {:7.2f} {:6}", placement.mean, algbw, busbw, placement.wrong);
    }
    entry["median_us"] = row.median, entry["p99_us"] = row.p99;
    document_["rows"].push_back(entry);
    if (!json_) fmt::print("{}  {:9.2f} {:9.2f}\n", line, row.median, row.p99);
    std::fflush(stdout);
  }

  /// Returns whether every result was right.
  bool finish() {
    document_["wrong"] = wrong_;
    fmt::print("{}\n", json_ ? document_.dump(2)
                             : fmt::format("# Out of bounds values : {} {}", wrong_, wrong_ ? "FAILED" : "OK"));
    return wrong_ == 0;
  }

 private:
  double bus_factor() const {
    if (has_root(collective_)) return 1;
    return (collective_ == Collective::allreduce ? 2.0 : 1.0) * (ranks_ - 1) / ranks_;
  }

  void print_head() const {
    constexpr std::string_view kLine =
        "#{:>11} {:>12} {:>9} {:>6} {:>5}  {:>9} {:>7} {:>7} {:>6}  {:>9} {:>7} {:>7} {:>6}  {:>9} {:>9}\n";
    fmt::print("# {}\n#{:47}  {:^32}  {:^32}  {:>19}\n", title_, "", "out-of-place", "in-place", "out-of-place");
    fmt::print(kLine, "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong", "time", "algbw",
               "busbw", "#wrong", "median", "p99");
    fmt::print(kLine, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(GB/s)", "(GB/s)", "",
               "(us)", "(us)");
  }

  Collective collective_;
  int ranks_;
  bool json_;
  std::string title_;
  nlohmann::ordered_json document_;
  std::size_t wrong_ = 0;
};

int bench(const BenchFlags& flags) {
  Sweep sweep = make_sweep(flags);
  Options shared = Options::from_env();
  const harness::ReservedPort port;
  if (shared.size == 1) shared.address = port.address();
  shared.rank *= flags.threads, shared.size *= flags.threads;

  const int gpus = harness::count_gpus();
  const auto device_of = [&](int rank) {
    if (flags.device == "auto") return gpus == 0 ? Device::host() : harness::gpu_device(rank % gpus);
    try {
      return detail::parse_device(flags.device);
    } catch (const Error& error) {
      fail("--device is {:?}; {}, or auto", flags.device, error.what());
    }
  };
  const Device::Platform platform = device_of(0).platform;
  if (platform == Device::Platform::host) sweep.replays = 0;

  Report report{sweep, shared.size, name_of(platform), flags.json};
  harness::throw_any(harness::run_threads(flags.threads, [&](int thread, const harness::Meet& meet) {
    Options options = shared;
    options.rank += thread;
    options.device = device_of(options.rank);
    measure(options, sweep, meet, [&](const Row& row) {
      if (options.rank == 0) report.add(row);
    });
  }));
  return shared.rank != 0 || report.finish() ? 0 : 1;
}

}  // namespace

void add_bench(CLI::App& app, int& status) {
  const auto flags = std::make_shared<BenchFlags>();
  const CLI::AsSizeValue size{false};
  CLI::App* command =
      app.add_subcommand("bench", "Time and check collectives. Give it -H, or start it once for each rank.");
  command->option_defaults()->always_capture_default();
  command->add_option("-b,--minbytes", flags->least, "Smallest size")->transform(size)->option_text("SIZE=1K");
  command->add_option("-e,--maxbytes", flags->most, "Largest size")->transform(size)->option_text("SIZE=8M");
  command->add_option("-f,--stepfactor", flags->factor, "Factor between sizes")->check(CLI::Range(2, 1 << 20));
  command->add_option("-d,--datatype", flags->dtype, fmt::format("{}, or all", fmt::join(kTypeNames, ", ")));
  command->add_option("-o,--op", flags->op, fmt::format("{}, or all", fmt::join(detail::names(Op{}), ", ")));
  command->add_option("-n,--iters", flags->sweep.calls, "Timed calls")->check(CLI::Range(1, 1'000'000));
  command->add_option("-w,--warmup_iters", flags->sweep.warm_up, "Calls before timing")
      ->check(CLI::Range(0, 1'000'000));
  command->add_option("-G,--cudagraph", flags->sweep.replays, "On a GPU, capture the calls and replay them this often")
      ->check(CLI::Range(0, 1'000'000));
  command->add_option("-t,--nthreads", flags->threads, "Ranks in this process")
      ->check(CLI::Range(1, detail::kMaxRanks));
  command->add_option("--collective", flags->collective, std::string{kCollectives});
  command->add_option("--device", flags->device, "host, cuda:N, hip:N, or auto: a GPU if there is one")
      ->envname("TUTTI_DEVICE");
  command->add_flag("--json", flags->json, "Print one JSON document instead of the table");
  offer_hosts(*command, status, [flags] { return bench(*flags); });
}

}  // namespace tutti::cli
