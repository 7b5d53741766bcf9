#include "tools/doctor/anonymous.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace tutti::doctor {
namespace {

bool is_address(const std::string& word) {
  in6_addr parsed{};
  return inet_pton(AF_INET, word.c_str(), &parsed) == 1 || inet_pton(AF_INET6, word.c_str(), &parsed) == 1;
}

/// Without its domain, and in lower case.
std::string short_name(std::string name) {
  name.erase(std::min(name.find('.'), name.size()));
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name;
}

bool is_in_word(unsigned char letter) {
  return std::isalnum(letter) != 0 ||
         std::string_view{".:-_"}.find(static_cast<char>(letter)) != std::string_view::npos;
}

}  // namespace

Anonymiser::Anonymiser(const std::vector<std::string>& hosts) {
  for (const std::string& host : hosts)
    if (!short_name(host).empty() && !is_address(host))
      hosts_.try_emplace(short_name(host), fmt::format("host{}", hosts_.size()));
}

std::string Anonymiser::operator()(std::string_view text) {
  std::string result;
  for (const auto* at = text.begin(); at != text.end();) {
    const auto* const end = std::find_if_not(at, text.end(), is_in_word);
    result += end == at ? std::string{*at} : alias_of({at, end});
    at = std::max(end, at + 1);
  }
  return result;
}

// NOLINTNEXTLINE(misc-no-recursion): each call has a shorter word
std::string Anonymiser::alias_of(const std::string& word) {
  if (is_address(word)) return addresses_.try_emplace(word, fmt::format("address{}", addresses_.size())).first->second;
  // A port, or a sentence's punctuation.
  const std::size_t end = word.ends_with('.') ? word.size() - 1 : word.rfind(':');
  if (end != std::string::npos) return alias_of(word.substr(0, end)) + word.substr(end);
  const auto host = hosts_.find(short_name(word));
  return host == hosts_.end() ? word : host->second;
}

}  // namespace tutti::doctor
