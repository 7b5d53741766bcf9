#include "lib/network/cores.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <cstring>
#include <future>

#include "lib/base/error.hpp"
#include "lib/base/number.hpp"
#include "lib/base/text.hpp"
#include "lib/base/threads.hpp"
#include "lib/options/values.hpp"

namespace tutti::detail {
namespace {

cpu_set_t named_cores(const Options& options, const cpu_set_t& allowed) {
  const std::string setting = setting_of(options, "proxy_cores", options.proxy_cores);
  cpu_set_t cores{};
  for (const std::string_view item : split(options.proxy_cores, ",;")) {
    const std::size_t dash = item.find('-');
    const int first = parse_number<int>(trimmed(item.substr(0, dash))).value_or(-1);
    const int last = parse_number<int>(trimmed(item.substr(dash + 1))).value_or(-1);
    if (first < 0 || last < first || last >= CPU_SETSIZE)
      fail("{} is {:?}; expected cores such as 5 or 5-9,15", setting, options.proxy_cores);
    for (int core = first; core <= last; ++core) CPU_SET(core, &cores);
  }
  CPU_AND(&cores, &cores, &allowed);
  if (CPU_COUNT(&cores) == 0)
    fail("{} is {:?}, but this process may use only cores {}", setting, options.proxy_cores, name_cores(allowed));
  return cores;
}

}  // namespace

/// The kernel cuts a request down to the cpuset, which spares a search of cgroups.
cpu_set_t cpuset_cores() {
  const auto ask = [] {
    cpu_set_t cores;
    std::memset(&cores, 0xff, sizeof cores);
    sched_setaffinity(0, sizeof cores, &cores);
    or_fail(sched_getaffinity(0, sizeof cores, &cores), "read the process's cores");
    return cores;
  };
  return starting_thread([&] { return std::async(std::launch::async, ask); }).get();
}

cpu_set_t proxy_cores(const Options& options) {
  if (!trimmed(options.proxy_cores).empty()) return named_cores(options, cpuset_cores());
  // The process's, since the calling thread may be pinned to a core that it means to keep.
  cpu_set_t allowed{};
  or_fail(sched_getaffinity(getpid(), sizeof allowed, &allowed), "read the process's cores");
  if (CPU_COUNT(&allowed) == 1 || options.environment.ignores_affinity) allowed = cpuset_cores();

  // The very fastest kind may be one core, which proxies and the engine would all queue for.
  cpu_set_t fast{};
  for (const cpu_set_t& kind : core_kinds()) {
    CPU_OR(&fast, &fast, &kind);
    CPU_AND(&fast, &fast, &allowed);
    if (4 * CPU_COUNT(&fast) >= CPU_COUNT(&allowed)) return fast;
  }
  return allowed;
}

std::string name_cores(const cpu_set_t& cores) {
  std::vector<int> list;
  for (int core = 0; core < CPU_SETSIZE; ++core)
    if (CPU_ISSET(core, &cores)) list.push_back(core);
  return fmt::to_string(fmt::join(list, ", "));
}

}  // namespace tutti::detail
