// `tutti status`: what this user's communicators on this machine are doing, read from outside.

#include <fcntl.h>
#include <sys/stat.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>

#include "lib/base/clock.hpp"
#include "lib/base/number.hpp"
#include "lib/base/owner.hpp"
#include "lib/base/ranks.hpp"
#include "lib/communicator/signature.hpp"
#include "lib/communicator/status_page.hpp"
#include "lib/network/protocol.hpp"
#include "tools/tutti/commands.hpp"

namespace tutti::cli {
namespace {

using namespace detail;
using Json = nlohmann::ordered_json;
namespace fs = std::filesystem;

struct StatusFlags {
  std::vector<int> pids;
  bool json = false;
};

/// Processes and descriptors come and go meanwhile, and others' cannot be read. Neither is an error.
std::vector<fs::path> list(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code gone;
  for (fs::directory_iterator entry{folder, gone}; !gone && entry != fs::directory_iterator{}; entry.increment(gone))
    paths.push_back(entry->path());
  return paths;
}

std::unique_ptr<StatusPage> read_page(const fs::path& descriptor) {
  std::error_code gone;
  if (fs::read_symlink(descriptor, gone) != fmt::format("/memfd:{} (deleted)", kStatusFileName)) return nullptr;
  const Fd file{open(descriptor.c_str(), O_RDONLY | O_CLOEXEC)};
  struct stat about{};
  auto page = std::make_unique<StatusPage>();
  if (!file || fstat(file.get(), &about) != 0 || about.st_uid != geteuid() ||
      read(file.get(), page.get(), sizeof *page) <= 0)
    return nullptr;
  return page->layout == 0 ? nullptr : std::move(page);
}

double seconds_since(std::int64_t nanoseconds) {
  return Seconds{Clock::now().time_since_epoch() - std::chrono::nanoseconds{nanoseconds}}.count();
}

Json to_json(int pid, const StatusPage& page) {
  if (page.layout != StatusPage::kLayout) return {{"pid", pid}, {"state", "of another version of tutti"}};
  const bool failed = !page.failure.view().empty();
  const double silent = seconds_since(page.seen_ns);
  const bool kernel_waits = !page.kernel_awaits.view().empty();
  const char* state = page.awaited || kernel_waits ? "waiting" : "running";
  const bool is_frozen = Seconds{silent} > Monitor::kLongestPause + 1s;
  if (is_frozen) state = "frozen";
  Json entry{{"pid", pid},        {"state", failed ? "failed" : state}, {"rank", page.rank},
             {"size", page.size}, {"address", page.address.view()},     {"calls", page.call}};
  if (page.call != 0) entry["last_call"] = describe(Signature::decode(page.header));
  if (failed) entry["failure"] = page.failure.view();
  if (!failed && is_frozen) entry["frozen_seconds"] = silent;
  if (page.awaited && !failed) {
    for (const int peer : Ranks{page.awaited}) entry["waiting_for"].push_back(peer);
    entry["waiting_seconds"] = seconds_since(page.awaited_since_ns);
  }
  if (kernel_waits && !failed) {
    entry["kernel_waiting_for"] = page.kernel_awaits.view();
    entry["kernel_waiting_seconds"] = seconds_since(page.kernel_since_ns);
  }
  const auto* const most = std::ranges::max_element(page.times_last);
  if (*most != 0) {
    entry["most_often_last"] = most - page.times_last;
    entry["share_last"] = static_cast<double>(*most) / std::accumulate(page.times_last, std::end(page.times_last), 0.0);
  }
  entry["paths"] = Json::array();
  for (const auto& [peer, kind, stats, text] :
       std::span{page.paths}.first(std::min<std::size_t>(page.path_count, std::size(page.paths))))
    entry["paths"].push_back({{"peer", peer},
                              {"kind", name_of(kind)},
                              {"up", stats.up},
                              {"bytes", stats.bytes},
                              {"bytes_given", stats.bytes_given},
                              {"writes", stats.writes},
                              {"errors", stats.errors},
                              {"text", text.view()}});
  return entry;
}

void print(const Json& entry) {
  const auto text = [](const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); };
  if (!entry.contains("rank")) return fmt::print("process {}: {}\n", text(entry["pid"]), text(entry["state"]));
  const std::string address = entry["address"];
  fmt::print("process {}, rank {} of {}{}: {}\n", text(entry["pid"]), text(entry["rank"]), text(entry["size"]),
             address.empty() ? "" : " at " + address, text(entry["state"]));
  if (entry.contains("failure")) fmt::print("  cause      {}\n", text(entry["failure"]));
  if (entry.contains("frozen_seconds"))
    fmt::print("  frozen     its proxy has not run for {:.1f} s\n", entry["frozen_seconds"].get<double>());
  fmt::print("  last call  {}\n", entry.contains("last_call")
                                      ? fmt::format("{}, {}", text(entry["calls"]), text(entry["last_call"]))
                                      : "none yet");
  if (entry.contains("waiting_for"))
    fmt::print("  waits for  {}, for {:.1f} s\n", name_ranks(entry["waiting_for"].get<std::vector<int>>()),
               entry["waiting_seconds"].get<double>());
  if (entry.contains("kernel_waiting_for"))
    fmt::print("  a kernel   waits for {}, for {:.1f} s\n", text(entry["kernel_waiting_for"]),
               entry["kernel_waiting_seconds"].get<double>());
  if (entry.contains("most_often_last"))
    fmt::print("  slowest    rank {}, in {:.0f}% of the samples with one late peer\n", text(entry["most_often_last"]),
               100 * entry["share_last"].get<double>());
  for (const Json& path : entry["paths"])
    fmt::print(
        "  to rank {:<2} {}: {}{}\n", text(path["peer"]), path["up"].get<bool>() ? "up" : "DOWN", text(path["text"]),
        path["kind"] == "shm" ? "" : fmt::format("; {} bytes, {} errors", text(path["bytes"]), text(path["errors"])));
}

void show(const StatusFlags& flags) {
  Json all = Json::array();
  for (const fs::path& process : list("/proc")) {
    const auto pid = parse_number<int>(process.filename().string());
    if (!pid || (!flags.pids.empty() && std::ranges::count(flags.pids, *pid) == 0)) continue;
    for (const fs::path& descriptor : list(process / "fd"))
      if (const auto page = read_page(descriptor)) all.push_back(to_json(*pid, *page));
  }
  if (flags.json) return fmt::print("{}\n", all.dump(2, ' ', false, Json::error_handler_t::replace));
  if (all.empty())
    fmt::print("This user has no communicator open {}.\n",
               flags.pids.empty() ? "on this machine" : "in those processes");
  for (const Json& entry : all) print(entry);
}

}  // namespace

void add_status(CLI::App& app) {
  const auto flags = std::make_shared<StatusFlags>();
  CLI::App* command =
      app.add_subcommand("status", "Show what your communicators on this machine are doing, or waiting for.");
  command->add_option("pid", flags->pids, "Only these processes");
  command->add_flag("--json", flags->json, "Print one JSON document instead of the report");
  command->callback([flags] { show(*flags); });
}

}  // namespace tutti::cli
