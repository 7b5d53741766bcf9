// Ranks the cores by what the kernel says of them, which needs no library and is the same inside a container.

#include <fmt/core.h>

#include <array>
#include <fstream>
#include <functional>
#include <map>
#include <string_view>

#include "lib/network/cores.hpp"

namespace tutti::detail {
namespace {

/// Files of a core that hold a measure of its speed, the most telling first. Arm has the first. On Intel, the second
/// tells performance cores from efficient ones, while the third also differs between cores of one kind.
constexpr std::array<std::string_view, 3> kSpeedFiles{"cpu_capacity", "cpufreq/base_frequency",
                                                      "cpufreq/cpuinfo_max_freq"};

std::vector<cpu_set_t> read_core_kinds() {
  for (const std::string_view file : kSpeedFiles) {
    std::map<long, cpu_set_t, std::greater<>> by_speed;
    for (int core = 0; core < CPU_SETSIZE; ++core)
      if (long speed = 0; std::ifstream{fmt::format("/sys/devices/system/cpu/cpu{}/{}", core, file)} >> speed)
        CPU_SET(core, &by_speed[speed]);
    if (by_speed.size() < 2) continue;
    std::vector<cpu_set_t> kinds;
    kinds.reserve(by_speed.size());
    for (const auto& [speed, cores] : by_speed) kinds.push_back(cores);
    return kinds;
  }
  return {};
}

}  // namespace

const std::vector<cpu_set_t>& core_kinds() {
  static const std::vector<cpu_set_t> kinds = read_core_kinds();
  return kinds;
}

}  // namespace tutti::detail
