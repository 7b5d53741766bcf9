#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/base/owner.hpp"

namespace tutti::cli {

/// After so long without a word, either end takes the other for gone.
inline constexpr int kSilentSeconds = 60;
/// The agent's last line on each stream, with the rank's status behind it. What the rank has started may keep the
/// session open for ever.
inline constexpr std::string_view kEndOfRank = "\x1etutti agent: the rank has ended with status ";

/// The name by which ssh would reach a host, which may be an alias or have a user in front.
std::string hostname_of(const std::string& host);

/// One rank's session. It passes this process's signals on, and marks each line that comes back.
class SshSession {
 public:
  struct Marks {
    std::string output, errors;
    bool drops_output = false;
  };

  /// Runs `tutti agent` on the host: the one at this program's path, or else the one on the host's PATH.
  SshSession(const std::string& host, Marks marks);

  /// Sends the agent its order, and returns its status once it has ended.
  int run(std::span<const std::uint8_t> order);

 private:
  struct Output {
    /// Passes on the lines that have come. It closes `from` at the end.
    void take();
    void end_line();

    detail::Fd from;
    int to;
    std::string mark;
    std::string line{};
    bool is_after_return = false;
    std::optional<int> status{};
  };

  detail::Fd signals_, input_;
  std::vector<Output> outputs_;
  pid_t ssh_ = 0;
};

}  // namespace tutti::cli
