// Runs a test's ranks wherever the environment says, so that one test serves every platform and transport.
//
// TUTTI_DEVICE and TUTTI_TRANSPORT are read as a user's program would read them. Under a launcher this process is one
// rank, and otherwise all ranks are its threads. With SOFTNIC_NODES set, rank N takes the stand-in's node N. With
// MACHINES_MEET_AT set to rank 0's address, it takes network namespace N.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "tools/harness/script.hpp"
#include "tutti/tutti.hpp"

namespace tutti::test {

using namespace std::chrono_literals;

using harness::Rank;

/// The environment's options. If they ask for a GPU and there is none, this ends the process as skipped.
const Options& environment();
inline bool on_gpu() { return environment().device != Device::host(); }

/// Ends the process with the status by which Meson counts a skip.
[[noreturn]] void skip(const std::string& reason);

/// The rank counts to try: those wanted, or the launcher's.
std::vector<int> sizes(std::vector<int> wanted);

/// Runs `body` on this process's ranks, and returns what each threw: an empty string if nothing.
std::vector<std::string> try_ranks(int size, const std::function<void(Rank&)>& body);

/// The same, failing the test if any rank throws.
void run_ranks(int size, const std::function<void(Rank&)>& body);

/// Fails the test unless all ranks threw the same message, and returns it.
std::string common_error(const std::vector<std::string>& errors);

/// The message of the Error that `action` throws, or an empty string.
std::string error_of(const std::function<void()>& action);

/// Catch2's assertions are not for threads, so a rank's body uses this.
void expect(bool condition, const std::string& what);

/// Polls until `condition` holds, and throws like `expect` if that takes longer than `limit`.
void await(const std::string& what, const std::function<bool()>& condition,
           std::chrono::seconds limit = std::chrono::minutes{1});

/// Collects what the process writes to standard error during its lifetime, and then passes it on.
class CapturedLog {
 public:
  CapturedLog();
  ~CapturedLog();
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;

  std::string text() const;
  /// Without the warnings about the free ports at the ends of a chain.
  std::string news() const;
  /// Throws if `part` does not appear within a minute.
  void await(const std::string& part) const;

 private:
  detail::Fd file_, original_;
};

}  // namespace tutti::test
