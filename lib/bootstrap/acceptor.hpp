// How two ranks prove to each other that they belong to one job.
//
//   caller                                            acceptor
//   Hello                                      ──►
//                                              ◄──    a fresh nonce
//   a fresh nonce, its job, a proof of it all  ──►
//                                              ◄──    its own proof of it all, or why the caller is turned away
//
// The caller proves itself first, so one who merely connects gets nothing to test guesses of the token against.
#pragma once

#include <functional>
#include <string>

#include "lib/base/socket.hpp"
#include "lib/bootstrap/hello.hpp"
#include "lib/bootstrap/secret.hpp"

namespace tutti::detail {

struct Identity {
  Hello hello;
  Secret secret;
  /// Tells jobs apart where there is no secret. An empty one matches any.
  std::string job{};
};

/// The listening side. Nothing that an unauthenticated client sends or withholds makes it throw or wait.
class Acceptor {
 public:
  struct AcceptedPeer {
    Fd socket;
    Hello hello;
  };
  using Report = std::function<void(const std::string&)>;

  /// `report` hears of the first few callers that are turned away.
  Acceptor(const Endpoint& address, Identity own, Report report = {}, const std::string& device = {});

  Endpoint address() const { return pending_.address(); }
  /// The next caller of this job, whose Hello may still be at fault. It has no socket if the deadline comes first.
  AcceptedPeer admit(Time deadline);
  /// What to add to the message of a timeout. Empty if nobody was turned away.
  std::string turned_away() const;

 private:
  AcceptedPeer greet(PendingClients::Client client);
  AcceptedPeer examine(PendingClients::Client client);
  void turn_away(const PendingClients::Client& client, const Hello& hello, const std::string& reason);

  PendingClients pending_;
  Identity own_;
  Report report_;
  std::size_t refusals_ = 0;
  std::string last_refusal_;
};

/// The caller's first step, which does not wait for the acceptor.
void send_hello(const Fd& socket, const Hello& hello);

/// Its other steps. Throws RemoteError if it is turned away, and ConnectionClosed if a crowded acceptor has dropped it,
/// after which it may call again.
void authenticate(const Fd& socket, const Identity& own, Time deadline);

}  // namespace tutti::detail
