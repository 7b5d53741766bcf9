#include "lib/bootstrap/signpost.hpp"

#include <algorithm>

#include "lib/base/threads.hpp"
#include "lib/bootstrap/rendezvous.hpp"

namespace tutti::detail {
namespace {

constexpr Seconds kAnswerTime = 200ms;

/// A question, a posting and an answer are all this, so that an answer is no longer than what asked for it.
struct Note {
  static Note signed_by(const Secret& secret, std::string_view address) {
    const FixedText<kLongestAddress> text{address};
    return {text, secret.prove(kPurpose, bytes_of(text))};
  }
  bool is_signed_by(const Secret& secret) const { return secret.accepts(proof, kPurpose, bytes_of(address)); }

  static constexpr std::string_view kPurpose = "tutti signpost";

  FixedText<kLongestAddress> address;  // of rank 0, if the sender knows it
  Proof proof{};
};

void serve(const std::stop_token& stop, const Fd& socket, const Secret& secret) try {
  for (Note posted = Note::signed_by(secret, ""); wait_readable(socket, Time::max()) && !stop.stop_requested();) {
    Note note;
    sockaddr_storage storage{};
    auto* const from = reinterpret_cast<sockaddr*>(&storage);
    socklen_t length = sizeof storage;
    if (recvfrom(socket.get(), &note, sizeof note, 0, from, &length) != sizeof note || !note.is_signed_by(secret))
      continue;
    if (!note.address.view().empty()) posted = note;
    sendto(socket.get(), &posted, sizeof posted, 0, from, length);
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): rank 0 will say that nothing answers
}

/// What the signpost holds once it has had `address`. None if it does not answer.
std::optional<std::string> exchange(const Address& signpost, const Secret& secret, std::string_view address) {
  const Note sent = Note::signed_by(secret, address);
  std::vector<Fd> sockets;
  std::vector<pollfd> events;
  for (const Endpoint& to : resolve_all(signpost)) try {
      const int socket = sockets.emplace_back(bind_datagrams(to.wildcard().with_port(0))).get();
      sendto(socket, &sent, sizeof sent, 0, to.address(), to.length());
      events.push_back({socket, POLLIN, 0});
    } catch (const OutOfResources&) {
      throw;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): this kernel may have no IPv6
    }
  for (const Time deadline = deadline_after(kAnswerTime);
       Clock::now() < deadline && detail::wait_for(events, deadline);)
    for (const Fd& socket : sockets)
      if (Note note; recv(socket.get(), &note, sizeof note, 0) == sizeof note && note.is_signed_by(secret))
        return std::string{note.address.view()};
  return std::nullopt;
}

}  // namespace

ReservedAddress::ReservedAddress(const std::vector<Interface>& interfaces)
    : socket(bind_to(interfaces.front().address)) {
  const Endpoint first = Endpoint::local_end(socket);
  address = {first.host(), first.port()};
  std::vector others(interfaces.begin() + 1, interfaces.end());
  std::ranges::stable_sort(others, {}, [](const Interface& each) { return each.address.family(); });  // the short first
  for (const Interface& each : others)
    if (const Address more{address.host + ',' + each.address.host(), address.port};
        more.text().size() <= kLongestAddress)
      address = more;
}

bool is_this_machine(const Address& address) {
  const std::vector interfaces = list_interfaces();
  const auto is_here = [&](const Endpoint& end) {
    return end.is_loopback() ||
           std::ranges::any_of(interfaces, [&](const Interface& each) { return each.address.host() == end.host(); });
  };
  return std::ranges::any_of(resolve_all({address.host.substr(0, address.host.find(',')), address.port}), is_here);
}

Signpost::Signpost(const Address& address, const Secret& secret)
    : socket_(bind_datagrams(listening_address(address))),
      thread_(starting_thread([&] { return std::jthread{serve, std::cref(socket_), secret}; })) {}

Signpost::~Signpost() {
  thread_.request_stop();
  shutdown(socket_.get(), SHUT_RDWR);  // which wakes it
}

void post_address(const Address& signpost, const Secret& secret, const Address& own, Seconds timeout, const Log& log) {
  constexpr std::string_view kAdvice = "The process that made it must still run, and UDP must reach that port";
  const Time deadline = deadline_after(timeout);
  for (Time warn_at = deadline_after(kLateAfter); exchange(signpost, secret, own.text()) != own.text();) {
    if (Clock::now() >= deadline)
      fail("the id was made at {}, which did not answer rank 0 within {} s. {}", signpost.text(), timeout.count(),
           kAdvice);
    if (Clock::now() >= warn_at)
      log.warn("still waiting for {}, where the id was made. {}", signpost.text(), kAdvice), warn_at = Time::max();
  }
}

std::optional<Address> ask_for_address(const Address& signpost, const Secret& secret) try {
  const std::string posted = exchange(signpost, secret, "").value_or("");
  return posted.empty() ? std::nullopt : std::optional{Address::parse(posted)};
} catch (const Error&) {
  return std::nullopt;  // a name may appear only once its machine is up
}

}  // namespace tutti::detail
