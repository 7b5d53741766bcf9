#include "lib/c/options.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <span>

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/options/environment.hpp"

namespace tutti::detail {
namespace {

/// The size of the options in the first release that had them.
constexpr std::size_t kLeastOptionsBytes = offsetof(tutti_options, user) + sizeof(void*);
constexpr std::size_t kMostOptionsBytes = 4096;
static_assert(std::has_unique_object_representations_v<tutti_options>, "earlier releases take padding for a member");

void set_by_name(Options& options, const char* const* settings) {
  for (int index = 0; settings && settings[index]; ++index) {
    const std::string_view setting = settings[index];
    const std::size_t equals = setting.find('=');
    // Not quoted, since it may be a token.
    if (equals == std::string_view::npos) fail("settings[{}] has no `=`; expected name=value", index);
    set_option(options, trimmed(setting.substr(0, equals)), setting.substr(equals + 1));
  }
}

/// It never blocks. A line goes to standard error if the socket is full, or if the process is about to end because of
/// it, since nobody would get to read it.
auto socket_logger(int socket, OnFailure on_failure) {
  return [=](LogLevel level, std::string_view line) {
    const std::string message = fmt::format("{}{}", static_cast<char>(level), line);
    const bool is_last = level == LogLevel::error && on_failure != OnFailure::report;
    if (is_last || send(socket, message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
      std::fputs(fmt::format("{}\n", line).c_str(), stderr);
  };
}

}  // namespace

tutti_options known_part(const tutti_options& given) {
  if (given.struct_size < kLeastOptionsBytes || given.struct_size > kMostOptionsBytes)
    fail("struct_size is {}; expected sizeof(tutti_options)", given.struct_size);
  tutti_options known{};
  const std::span bytes{reinterpret_cast<const char*>(&given), given.struct_size};
  const std::size_t shared = std::min(bytes.size(), sizeof known);
  if (std::ranges::any_of(bytes.subspan(shared), std::identity{}))
    fail("tutti_options has a member set that tutti {} does not know; expected a later release", TUTTI_VERSION);
  std::memcpy(&known, bytes.data(), shared);
  return known;
}

InterruptCallback interrupt_of(const tutti_options& given) {
  return {given.interrupted, given.user, given.interrupted_on_main_only != 0};
}

Options options_from(const tutti_options& given) {
  Options options;
  if (given.size == 0 && given.rank != 0) fail("rank is {}, but size is not set; expected both or neither", given.rank);
  if (given.size != 0) options.rank = given.rank, options.size = given.size;
  if (given.address) options.address = given.address;
  if (given.device) set_option(options, "device", given.device);
  if (given.token) set_option(options, "token", given.token);
  set_by_name(options, given.settings);
  options = read_options(std::move(options), {.place = given.size != 0, .address = given.address || given.allgather});
  if (given.allgather) {
    options.allgather = [given](const void* in, void* out, std::size_t bytes) {
      // An interpreter would otherwise run a waiting signal's handler as it enters the all-gather, and lose the result.
      if (interrupt_of(given).serves_this_thread() && given.interrupted(given.user)) fail("the set-up was aborted");
      if (const int code = given.allgather(given.user, in, out, bytes))
        fail("the engine's allgather returned {}", code);
    };
  }
  if (given.log_socket != 0) {
    options.logger = socket_logger(given.log_socket, options.on_failure);
  } else if (given.logger) {
    options.logger = [given](LogLevel level, std::string_view line) {
      given.logger(given.user, static_cast<tutti_log_level>(level), line.data(), line.size());
    };
  }
  return options;
}

}  // namespace tutti::detail
