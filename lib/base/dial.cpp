#include "lib/base/dial.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "lib/base/error.hpp"

namespace tutti::detail {
namespace {

struct Attempt {
  explicit Attempt(const Way& way) : to(way.to) {
    try {
      socket = way.from ? bind_to(*way.from, way.device) : make_socket(to.family());
      if (connect(socket.get(), to.address(), to.length()) != 0 && errno != EINPROGRESS) give_up(errno);
    } catch (const OutOfResources&) {
      throw;
    } catch (const Error& error) {
      reason = error.what();  // this kernel may have no IPv6
    }
  }

  /// Once the socket is writable. True if it is connected.
  bool finish() {
    int code = 0;
    socklen_t length = sizeof code;
    getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &code, &length);
    // With nobody listening on a port of this machine, TCP may pick that very port and connect to itself.
    if (code == 0 && to.family() != AF_UNIX && Endpoint::local_end(socket).text() == to.text()) code = ECONNREFUSED;
    if (code != 0) give_up(code);
    return code == 0;
  }
  void give_up(int code) { reason = errno_text(code), socket = {}; }

  Endpoint to;
  Fd socket;
  std::string reason = errno_text(ETIMEDOUT);
};

}  // namespace

Fd dial(std::span<const Way> ways, Time deadline, Clock::duration head_start) {
  std::vector<Attempt> attempts;
  const auto is_pending = [](const Attempt& attempt) { return static_cast<bool>(attempt.socket); };
  do {
    if (attempts.size() < ways.size() && !is_pending(attempts.emplace_back(ways[attempts.size()]))) continue;
    if (std::ranges::none_of(attempts, is_pending)) break;
    std::vector<pollfd> sockets(attempts.size());
    std::ranges::transform(attempts, sockets.begin(), [](auto& each) { return pollfd{each.socket.get(), POLLOUT, 0}; });
    wait_for(sockets, attempts.size() < ways.size() ? std::min(deadline, Clock::now() + head_start) : deadline);
    for (std::size_t i = 0; i < attempts.size(); ++i)
      if (sockets[i].revents != 0 && attempts[i].finish()) return std::move(attempts[i].socket);
  } while (Clock::now() < deadline);

  std::vector<std::string> reasons(attempts.size());
  std::ranges::transform(attempts, reasons.begin(),
                         [](const Attempt& each) { return each.to.text() + ": " + each.reason; });
  fail("cannot connect to {}", fmt::join(reasons, "; nor to "));
}

}  // namespace tutti::detail
