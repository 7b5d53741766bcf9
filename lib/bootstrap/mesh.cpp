#include "lib/bootstrap/mesh.hpp"

#include <optional>

#include "lib/base/ranks.hpp"
#include "lib/bootstrap/door.hpp"

namespace tutti::detail {
namespace {

/// A door's secret is made of the token and this nonce. So it opens to this communicator alone, and with no token, only
/// to those who have seen the invitation.
struct Invitation {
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

  Invitation listen(const Endpoint& address) {
    const Nonce nonce = fresh_nonce();
    const Endpoint bound = door_.emplace(address, identity_for(nonce)).address();
    if (bound.family() != AF_UNIX) own_end_ = bound.with_port(0);
    return {bound, nonce};
  }

  /// The listeners' backlogs complete these, so no rank waits here for another.
  void call_lower(std::span<const Invitation> invitations) {
    const Time deadline = deadline_after(kMeshLimit);
    for (const int peer : Ranks{lower_}) towards(peer, [&] { call(peer, invitations[peer], deadline); });
  }

  /// A rank waits here only for lower ones, which leaves no cycle.
  void meet_lower(std::span<const Invitation> invitations) {
    const Time deadline = deadline_after(kMeshLimit);
    for (const int peer : Ranks{lower_}) towards(peer, [&] { meet(peer, invitations[peer], deadline); });
  }

  void admit_higher() {
    if (!door_) return;
    const Time deadline = deadline_after(kMeshLimit);
    for (RankSet missing = higher_; missing;) {
      auto [socket, hello] = door_->admit(deadline);
      if (!socket)
        fail("no connection arrived from {} at {}{}", name_ranks(missing), door_->address().text(),
             door_->turned_away());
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

  void call(int peer, const Invitation& invitation, Time deadline) {
    if (invitation.address.length() > sizeof(sockaddr_storage)) fail("it gave a malformed address");
    sockets_[peer] = connect_to(invitation.address, deadline, own_end_);
    knock(sockets_[peer], hello_);
  }

  void meet(int peer, const Invitation& invitation, Time deadline) {
    for (;; call(peer, invitation, deadline)) {
      try {
        introduce(sockets_[peer], identity_for(invitation.nonce), deadline);
        return;
      } catch (const Hangup&) {
        if (Clock::now() >= deadline) throw;
      }
    }
  }

  Hello hello_;
  const Secret& secret_;
  RankSet lower_, higher_;
  std::vector<Fd> sockets_;
  std::optional<Door> door_;
  std::optional<Endpoint> own_end_;
};

}  // namespace

std::vector<Fd> connect_mesh(Bootstrap& bootstrap, RankSet peers, const std::function<Endpoint()>& local) {
  Mesh mesh{bootstrap, peers};
  const auto invitations = bootstrap.together([&] { return peers ? mesh.listen(local()) : Invitation{}; });
  bootstrap.together([&] { mesh.call_lower(invitations); });
  bootstrap.together([&] {
    mesh.meet_lower(invitations);
    mesh.admit_higher();
  });
  return std::move(mesh).sockets();
}

}  // namespace tutti::detail
