#include "lib/bootstrap/rendezvous.hpp"

#include <algorithm>
#include <optional>
#include <thread>

#include "lib/base/cancel_scope.hpp"
#include "lib/base/dial.hpp"
#include "lib/base/error.hpp"
#include "lib/base/ranks.hpp"
#include "lib/base/text.hpp"
#include "lib/bootstrap/signpost.hpp"

namespace tutti::detail {
namespace {

/// How much longer than rank 0 the others wait, to hear its cause rather than make up their own.
constexpr Seconds kHeadStart = 2s;

Time after_head_start(Time deadline) {
  return deadline == Time::max() ? deadline : deadline_after(kHeadStart, deadline);
}

}  // namespace

/// A host's own name often resolves to a loopback address that the others do not use, and they may know it in either
/// family. So only an address that was plainly meant as loopback keeps the listener there, or as IPv4 in that family.
Endpoint listening_address(const Address& address) {
  const std::vector resolved = resolve_all(address);
  const Endpoint& first = resolved.front();
  if (first.is_loopback() && (address.host == "localhost" || address.host == first.host())) return first;
  if (address.host.find_first_not_of("0123456789.,") == std::string::npos) return first.wildcard();
  const std::vector interfaces = list_interfaces();
  return (interfaces.empty() ? first : interfaces.back().address.with_port(address.port)).wildcard();
}

std::vector<Endpoint> resolve_all(const Address& address) {
  std::vector<Endpoint> all;
  for (const std::string_view host : split(address.host, ","))
    std::ranges::copy(Endpoint::resolve(std::string{host}, address.port), std::back_inserter(all));
  if (all.empty()) fail("{:?} names no host", address.host);
  return all;
}

Rendezvous::Rendezvous(Address address, Identity identity, Seconds timeout, Log log, bool has_signpost)
    : address_(std::move(address)),
      own_(std::move(identity)),
      timeout_(timeout),
      log_(std::move(log)),
      has_signpost_(has_signpost) {
  own_.hello.rank == 0 ? host() : join(deadline_after(timeout));
}

void Rendezvous::host() {
  const Endpoint address = listening_address(address_);
  std::optional<Acceptor> acceptor;
  try {
    acceptor.emplace(address, own_, [this](const std::string& refusal) { log_.warn("{}", refusal); });
  } catch (const OutOfResources&) {
    throw;
  } catch (const Error& error) {
    // If another rank 0 holds the port, it will say so to everyone.
    try {
      join(deadline_after(100ms));
    } catch (const Error& answer) {
      if (std::string_view{answer.what()}.starts_with("rank 0 is used twice")) throw;
    }
    fail("rank 0 {}. Choose another port with TUTTI_PORT", error.what());
  }
  collect(*acceptor);
  acceptor.reset();  // before anyone is released, since the next communicator may use the same address
  tell_all(Kind::data, {});
}

void Rendezvous::collect(Acceptor& acceptor) {
  sockets_.resize(static_cast<std::size_t>(own_.hello.size));
  std::vector<Hello> present{own_.hello};
  RankSet missing = peers_of(0, own_.hello.size);
  Acceptor::AcceptedPeer newcomer;
  const Hello& hello = newcomer.hello;
  try {
    const Time deadline = deadline_after(timeout_);
    for (Time warn_at = deadline_after(kLateAfter); missing;) {
      try {
        newcomer = acceptor.admit(std::min(warn_at, deadline));
      } catch (const Error& error) {
        fail("rank 0: {}", error.what());
      }
      if (!newcomer.socket) {
        if (Clock::now() >= deadline)
          fail("{} did not join at {} within {} s{}", name_ranks(missing), address_.text(), timeout_.count(),
               acceptor.turned_away());
        log_.warn("still waiting for {} to join at {}", name_ranks(missing), address_.text());
        warn_at = Time::max();
        continue;
      }
      // A rank that has joined sends nothing more, so this one has died, and is starting again.
      std::erase_if(present, [&](const Hello& other) {
        return other.rank == hello.rank && hello.rank != 0 && wait_readable(sockets_[hello.rank], Clock::now());
      });
      require_compatible(present, hello);
      present.push_back(hello);
      sockets_[static_cast<std::size_t>(hello.rank)] = std::move(newcomer.socket);
      missing &= ~only(hello.rank);
      if (missing) tell_all(Kind::waiting, text_bytes(name_ranks(missing)));
    }
  } catch (const Error& error) {
    tell_all(Kind::failure, text_bytes(error.what()));
    // Ranks that start a little later deserve the cause too.
    const Time grace = deadline_after(kPromptly);
    int late = std::clamp(hello.size, own_.hello.size, kMaxRanks) - static_cast<int>(present.size());
    while (newcomer.socket) {
      tell(newcomer.socket, Kind::failure, text_bytes(error.what()));
      if (Clock::now() >= grace) break;
      newcomer = acceptor.admit(--late > 0 ? grace : deadline_after(100ms));
    }
    throw;
  }
}

Fd Rendezvous::dial(Time deadline) const {
  // Resolved each time: a name may appear only once its machine is up.
  const std::vector endpoints = resolve_all(address_);
  std::vector<Way> ways(endpoints.size());
  std::ranges::transform(endpoints, ways.begin(), [](const Endpoint& each) { return Way{each}; });
  return detail::dial(ways, std::min(deadline, deadline_after(kPromptly)));
}

std::string Rendezvous::enter(Time deadline) {
  Fd root;
  try {
    root = dial(deadline);
    send_hello(root, own_.hello);
    if (!wait_readable(root, std::min(deadline, deadline_after(kLateAfter))) && Clock::now() < deadline)
      log_.warn("still waiting for rank 0 to answer at {}", address_.text());
    authenticate(root, own_, after_head_start(deadline));
  } catch (const RemoteError&) {
    throw;
  } catch (const OutOfResources&) {
    throw;
  } catch (const ConnectionClosed& closed) {
    return closed.what();
  } catch (const Error& error) {
    if (root) lose_root(error);
    return error.what();
  }
  sockets_.push_back(std::move(root));
  return {};
}

void Rendezvous::join(Time deadline) {
  Time warn_at = deadline_after(kLateAfter);
  for (Clock::duration pause = 1ms;; pause = std::min<Clock::duration>(2 * pause, 100ms)) {
    const std::string reason = enter(deadline);
    if (reason.empty()) break;
    if (std::optional posted = has_signpost_ ? ask_for_address(address_, own_.secret) : std::nullopt) {
      address_ = std::move(*posted), has_signpost_ = false;
      continue;
    }
    if (Clock::now() >= deadline)
      fail("rank {} did not find rank 0 at {} within {} s: {}", own_.hello.rank, address_.text(), timeout_.count(),
           reason);
    if (Clock::now() >= warn_at) log_.warn("still waiting for rank 0: {}", reason), warn_at = Time::max();
    std::this_thread::sleep_for(pause);
    CancelScope::check();  // a dial can fail without waiting
  }
  await_answer({}, after_head_start(deadline));
}

void Rendezvous::await_answer(std::span<std::byte> out, Time deadline) const {
  const Fd& root = sockets_[0];
  std::optional<std::string> awaited = "rank 0";
  try {
    for (Time warn_at = deadline_after(kLateAfter + kHeadStart); awaited;) {
      if (wait_readable(root, std::min(warn_at, deadline))) {
        awaited = hear(root, out, deadline);
      } else if (Clock::now() >= deadline) {
        throw RemoteError(fmt::format("{} did not join or answer within {} s", *awaited, timeout_.count()));
      } else {
        log_.warn("still waiting for {} to set up", *awaited);
        warn_at = Time::max();
      }
    }
  } catch (const RemoteError&) {
    throw;
  } catch (const Error& error) {
    lose_root(error);
  }
}

void Rendezvous::lose_root(const Error& error) const {
  fail("lost rank 0 at {} during set-up: {}", address_.text(), error.what());
}

void Rendezvous::allgather(std::span<const std::byte> in, std::span<std::byte> out) {
  const Time deadline = deadline_after(timeout_);
  if (own_.hello.rank != 0) {
    try {
      write_all(sockets_[0], in, deadline);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): rank 0 may have left a cause before it hung up
    }
    await_answer(out, after_head_start(deadline));
    return;
  }
  std::ranges::copy(in, out.begin());
  for (std::size_t rank = 1; rank < sockets_.size(); ++rank) {
    try {
      if (!wait_readable(sockets_[rank], std::min(deadline, deadline_after(kLateAfter))) && Clock::now() < deadline) {
        log_.warn("still waiting for rank {} to set up", rank);
        tell_all(Kind::waiting, text_bytes(name_ranks(only(static_cast<int>(rank)))));
      }
      read_all(sockets_[rank], out.subspan(rank * in.size(), in.size()), deadline);
    } catch (const Error& error) {
      const std::string cause = fmt::format("lost rank {} during set-up: {}", rank, error.what());
      tell_all(Kind::failure, text_bytes(cause));
      throw Error(cause);
    }
  }
  tell_all(Kind::data, out);
}

void Rendezvous::tell_all(Kind kind, std::span<const std::byte> payload) const {
  for (const Fd& socket : sockets_)
    if (socket) tell(socket, kind, payload);
}

Endpoint Rendezvous::local_address() const {
  // Rank 0 may be reached both from its own machine and from others.
  Endpoint best;
  for (const Fd& socket : sockets_)
    if (socket && (best.length() == 0 || best.is_loopback())) best = Endpoint::local_end(socket);
  return best.with_port(0);
}

}  // namespace tutti::detail
