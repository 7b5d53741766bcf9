#pragma once

#include <unistd.h>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tutti/options.hpp"

namespace tutti::test {

using Variables = std::map<std::string, std::string>;

/// Runs `action` in an environment that holds only `variables`. No other thread may be running.
template <class Action>
auto with_only(const Variables& variables, Action action) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) entries.push_back(std::string{name}.append("=").append(value));
  std::vector<char*> block(entries.size() + 1);
  std::ranges::transform(entries, block.begin(), [](std::string& entry) { return entry.data(); });
  const auto restore = [](char** original) { environ = original; };
  const std::unique_ptr<char*, decltype(restore)> original{std::exchange(environ, block.data())};
  return action();
}

inline Options options_from(const Variables& variables) { return with_only(variables, Options::from_env); }

/// The maps that sites have today: for the usual ring of four, for ranks numbered the other way, and with four paths.
inline constexpr const char* kUsualMaps = "1=0/2,2=0/3,3=1/3;0=1/3,2=0/2,3=0/3;0=1/2,1=1/3,3=0/2;0=0/2,1=1/2,2=1/3";
inline constexpr const char* kReversedMaps = "1=1/3,2=0/3,3=0/2;0=0/2,2=1/3,3=1/2;0=1/2,1=0/2,3=1/3;0=1/3,1=0/3,2=0/2";
inline constexpr const char* kFourPathMaps =
    "1=0/2,2=0/3/2/1,3=1/3;0=1/3,2=0/2,3=0/3/2/1;0=1/2/3/0,1=1/3,3=0/2;0=0/2,1=1/2/3/0,2=1/3";

}  // namespace tutti::test
