#include "support/fixture.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace tutti::test {

const Options& environment() {
  static const Options options = [] {
    Options read = Options::from_env();
    if (read.device != Device::host() && harness::count_gpus() == 0) skip("there is no GPU");
    read.timeout = 60s;
    return read;
  }();
  return options;
}

void skip(const std::string& reason) {
  fmt::print("skipped: {}\n", reason);
  std::fflush(stdout);
  std::_Exit(77);
}

std::vector<int> sizes(std::vector<int> wanted) {
  if (environment().size > 1) return {environment().size};
  return wanted;
}

std::vector<std::string> try_ranks(int size, const std::function<void(Rank&)>& body) {
  const bool launched = environment().size > 1;
  REQUIRE((!launched || size == environment().size));
  const harness::ReservedPort port;
  // They outlive all ranks, since freeing their memory would hold up the others' launches.
  std::vector<std::unique_ptr<harness::MockEngine>> engines(static_cast<std::size_t>(size));
  return harness::run_threads(launched ? 1 : size, [&](int thread, const harness::Meet& meet) {
    Options options = environment();
    if (!launched) options.rank = thread, options.size = size, options.address = port.address();
    if (const char* first = std::getenv("MACHINES_MEET_AT")) {
      const detail::Fd machine{open(fmt::format("/run/netns/{}", thread).c_str(), O_RDONLY | O_CLOEXEC)};
      expect(setns(machine.get(), CLONE_NEWNET) == 0, "the rank has a network namespace");
      options.address = fmt::format("{}:{}", first, port.port());
    }
    if (std::getenv("SOFTNIC_NODES")) options.hca = fmt::format("node{}_", options.rank);
    engines[thread] = harness::make_engine(options.device);
    Rank rank{options, *engines[thread], meet};
    body(rank);
  });
}

void run_ranks(int size, const std::function<void(Rank&)>& body) {
  CAPTURE(size);
  for (const std::string& error : try_ranks(size, body)) CHECK(error == "");
}

std::string common_error(const std::vector<std::string>& errors) {
  for (const std::string& error : errors) CHECK(error == errors.front());
  return errors.front();
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

void expect(bool condition, const std::string& what) {
  if (!condition) throw std::logic_error("not so: " + what);
}

void await(const std::string& what, const std::function<bool()>& condition, std::chrono::seconds limit) {
  for (const auto deadline = detail::deadline_after(limit); !condition(); std::this_thread::sleep_for(5ms))
    expect(detail::Clock::now() < deadline, what);
}

CapturedLog::CapturedLog() : original_(dup(STDERR_FILENO)) {
  // Appending, since threads that share a memory file's offset overwrite each other.
  const detail::Fd memory{memfd_create("log", MFD_CLOEXEC)};
  file_ = detail::Fd{open(fmt::format("/proc/self/fd/{}", memory.get()).c_str(), O_RDWR | O_APPEND | O_CLOEXEC)};
  if (file_.get() < 0) throw std::runtime_error("cannot capture the log");
  dup2(file_.get(), STDERR_FILENO);
}

CapturedLog::~CapturedLog() {
  dup2(original_.get(), STDERR_FILENO);
  off_t start = 0;
  sendfile(STDERR_FILENO, file_.get(), &start, 1 << 20);
}

std::string CapturedLog::text() const {
  std::ostringstream all;
  all << std::ifstream{fmt::format("/proc/self/fd/{}", file_.get())}.rdbuf();
  return all.str();
}

std::string CapturedLog::news() const {
  std::istringstream all{text()};
  std::string kept;
  for (std::string line; std::getline(all, line);)
    if (!line.ends_with("reaches no peer and is unused")) kept += line + '\n';
  return kept;
}

void CapturedLog::await(const std::string& part) const {
  test::await("the log says " + part, [&] { return text().find(part) != std::string::npos; });
}

}  // namespace tutti::test
