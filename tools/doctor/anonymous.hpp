#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::doctor {

/// Replaces addresses and the names of hosts in a report, each always by the same alias.
class Anonymiser {
 public:
  explicit Anonymiser(const std::vector<std::string>& hosts);

  std::string operator()(std::string_view text);

 private:
  std::string alias_of(const std::string& word);

  std::map<std::string, std::string> hosts_, addresses_;
};

}  // namespace tutti::doctor
