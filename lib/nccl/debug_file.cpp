#include "lib/nccl/debug_file.hpp"

#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "lib/base/error.hpp"
#include "lib/base/standard_streams.hpp"

namespace tutti::detail::nccl {
namespace {

std::string expand_file_name(std::string_view name) {
  utsname system{};
  uname(&system);
  const std::string_view host = system.nodename;
  const std::map<std::string_view, std::string> fields{
      {"%h", std::string{host.substr(0, host.find('.'))}}, {"%p", std::to_string(getpid())}, {"%%", "%"}};
  std::string path;
  while (!name.empty()) {
    const auto field = fields.find(name.substr(0, 2));
    path += field != fields.end() ? field->second : name.substr(0, 1);
    name.remove_prefix(field != fields.end() ? 2 : 1);
  }
  return path;
}

/// It stays open, since proxies log until the process ends.
int open_debug_file(const std::string& path) {
  // Opening these anew would empty a file that they are redirected to.
  if (path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  static std::mutex mutex;
  static auto* const files = new std::map<std::string, int>;
  const std::scoped_lock lock{mutex};
  if (const auto known = files->find(path); known != files->end()) return known->second;
  reserve_standard_streams();
  // Appending keeps the lines of ranks that share the file whole.
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666);
  return (*files)[path] = or_fail(file, "open it, so the log goes to standard error");
}

}  // namespace

decltype(Options::logger) log_to_file(std::string_view name) {
  return [file = open_debug_file(expand_file_name(name))](LogLevel level, std::string_view text) {
    const std::string line = fmt::format("{}\n", text);
    std::ignore = write(file, line.data(), line.size());
    if (level != LogLevel::info && file > STDERR_FILENO) std::ignore = write(STDERR_FILENO, line.data(), line.size());
  };
}

}  // namespace tutti::detail::nccl
