#include "lib/bootstrap/mesh.hpp"

#include <optional>

#include "lib/base/ranks.hpp"
#include "lib/bootstrap/acceptor.hpp"

namespace tutti::detail {
namespace {

/// An acceptor's secret is made of the token and this nonce. So it opens to this communicator alone, and with no token,
/// only to those who have seen the invitation.
struct ListenInfo {
  Endpoint address;
  Nonce nonce{};
};

class Mesh {
 public:
  Mesh(const Bootstrap& bootstrap, RankSet peers)
      : hello_{.rank = bootstrap.rank(), .size = bootstrap.size()},
        secret_(bootstrap.secret()),
        lower_(peers & ranks_below(bootstrap.rank())),
        higher_(peers & ~lower_),
        sockets_(static_cast<std::size_t>(bootstrap.size())) {}

  ListenInfo listen(const Endpoint& address) {
    const Nonce nonce = fresh_nonce();
    const Endpoint bound = acceptor_.emplace(address, identity_for(nonce)).address();
    if (bound.family() != AF_UNIX) own_end_ = bound.with_port(0);
    return {bound, nonce};
  }

  /// The listeners' backlogs complete these, so no rank waits here for another.
  void call_lower(std::span<const ListenInfo> listeners) {
    const Time deadline = deadline_after(kMeshLimit);
    for (const int peer : Ranks{lower_}) towards(peer, [&] { call(peer, listeners[peer], deadline); });
  }

  /// A rank waits here only for lower ones, which leaves no cycle.
  void meet_lower(std::span<const ListenInfo> listeners) {
    const Time deadline = deadline_after(kMeshLimit);
    for (const int peer : Ranks{lower_}) towards(peer, [&] { meet(peer, listeners[peer], deadline); });
  }

  void admit_higher() {
    if (!acceptor_) return;
    const Time deadline = deadline_after(kMeshLimit);
    for (RankSet missing = higher_; missing;) {
      auto [socket, hello] = acceptor_->admit(deadline);
      if (!socket)
        fail("no connection arrived from {} at {}{}", name_ranks(missing), acceptor_->address().text(),
             acceptor_->turned_away());
      if (hello.rank < 0 || hello.rank >= hello_.size || !contains(missing, hello.rank)) continue;
      missing &= ~only(hello.rank);
      sockets_[hello.rank] = std::move(socket);
    }
  }

  std::vector<Fd> sockets() && { return std::move(sockets_); }

 private:
  Identity identity_for(const Nonce& nonce) const { return {hello_, secret_.with(nonce)}; }

  static void towards(int peer, const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      fail("no way to rank {}: {}. Check the firewall, or name an interface in TUTTI_SOCKET_IFNAME", peer,
           error.what());
    }
  }

  void call(int peer, const ListenInfo& listener, Time deadline) {
    if (listener.address.length() > sizeof(sockaddr_storage)) fail("it gave a malformed address");
    sockets_[peer] = connect_to(listener.address, deadline, own_end_);
    send_hello(sockets_[peer], hello_);
  }

  void meet(int peer, const ListenInfo& listener, Time deadline) {
    for (;; call(peer, listener, deadline)) {
      try {
        authenticate(sockets_[peer], identity_for(listener.nonce), deadline);
        return;
      } catch (const ConnectionClosed&) {
        if (Clock::now() >= deadline) throw;
      }
    }
  }

  Hello hello_;
  const Secret& secret_;
  RankSet lower_, higher_;
  std::vector<Fd> sockets_;
  std::optional<Acceptor> acceptor_;
  std::optional<Endpoint> own_end_;
};

}  // namespace

std::vector<Fd> connect_mesh(Bootstrap& bootstrap, RankSet peers, const std::function<Endpoint()>& local) {
  Mesh mesh{bootstrap, peers};
  const auto listeners = bootstrap.run_on_all([&] { return peers ? mesh.listen(local()) : ListenInfo{}; });
  bootstrap.run_on_all([&] { mesh.call_lower(listeners); });
  bootstrap.run_on_all([&] {
    mesh.meet_lower(listeners);
    mesh.admit_higher();
  });
  return std::move(mesh).sockets();
}

}  // namespace tutti::detail
