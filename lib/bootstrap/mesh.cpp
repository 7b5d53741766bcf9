#include "lib/bootstrap/mesh.hpp"

#include <algorithm>
#include <memory>

#include "lib/base/dial.hpp"
#include "lib/base/ranks.hpp"
#include "lib/bootstrap/acceptor.hpp"

namespace tutti::detail {
namespace {

/// An acceptor's secret is made of the token and this nonce. So it opens to this communicator alone, and with no token,
/// only to those who have been told where it listens.
struct ListenInfo {
  std::array<Endpoint, 8> addresses;  // those with no length are none
  Nonce nonce{};
};

/// Far longer than a LAN takes, yet little to lose for each peer behind a firewall.
constexpr Seconds kOptionalCallLimit = 500ms;

/// A call whose first packet is lost must not move all data to a worse network. TCP repeats it after a second.
constexpr auto kLostCall = 1200ms;

/// For a step that a live peer has already done its half of. It leaves time to call all of that peer's addresses.
constexpr Seconds kStepLimit = 10s;

class Mesh {
 public:
  Mesh(const Bootstrap& bootstrap, RankSet peers, bool is_optional, Seconds limit)
      : is_optional_(is_optional),
        limit_(bootstrap.timeout() == 0s ? limit : std::min(limit, bootstrap.timeout())),
        hello_{.rank = bootstrap.rank(), .size = bootstrap.size()},
        secret_(bootstrap.secret()),
        lower_(peers & ranks_below(bootstrap.rank())),
        higher_(peers & ~lower_),
        sockets_(static_cast<std::size_t>(bootstrap.size())) {}

  ListenInfo listen(std::vector<Interface> interfaces) {
    ListenInfo info{{}, fresh_nonce()};
    interfaces_ = std::move(interfaces);
    interfaces_.resize(std::min(interfaces_.size(), info.addresses.size()));
    const Endpoint widest = std::ranges::max(interfaces_, {}, [](auto& each) { return each.address.family(); }).address;
    acceptor_ =
        std::make_unique<Acceptor>(interfaces_.size() == 1 ? widest : widest.wildcard(), identity_for(info.nonce));
    const Endpoint bound = acceptor_->address();
    std::ranges::transform(interfaces_, info.addresses.begin(), [&](const Interface& each) {
      return interfaces_.size() == 1 ? bound : each.address.with_port(bound.port());
    });
    return info;
  }

  /// The listeners' backlogs complete these, so no rank waits here for another.
  void call_lower(std::span<const ListenInfo> listeners) {
    const Seconds limit = is_optional_ ? kOptionalCallLimit : limit_;
    for (const int peer : Ranks{lower_}) towards(peer, [&] { call(peer, listeners[peer], deadline_after(limit)); });
  }

  /// The lower ranks come first, which leaves no cycle of waits.
  void meet_all(std::span<const ListenInfo> listeners) {
    const std::unique_ptr acceptor = std::move(acceptor_);  // so that no caller waits for a rank that has failed
    const Time deadline = deadline_after(limit_);
    for (const int peer : Ranks{lower_}) towards(peer, [&] { meet(peer, listeners[peer], deadline); });
    if (acceptor) admit_higher(*acceptor);
  }

  RankSet connected() const {
    RankSet peers = 0;
    for (const int peer : Ranks{lower_ | higher_}) peers |= sockets_[peer] ? only(peer) : 0;
    return peers;
  }

  /// Forgets the peers whose own sets, which are by rank, lack this rank. Those below `first` are not judged.
  void keep_mutual(std::span<const RankSet> sets, int first = 0) {
    for (const int peer : Ranks{(lower_ | higher_) & ~ranks_below(first)})
      if (!contains(sets[peer], hello_.rank)) forget(peer);
  }

  std::vector<Fd> sockets() && { return std::move(sockets_); }

 private:
  Identity identity_for(const Nonce& nonce) const { return {hello_, secret_.with(nonce)}; }

  void admit_higher(Acceptor& acceptor) {
    const Time deadline = deadline_after(limit_);
    for (RankSet missing = higher_; missing;) {
      auto [socket, hello] = acceptor.admit(deadline);
      if (!socket && is_optional_) return;
      if (!socket)
        fail("no connection arrived from {} at {}{}", name_ranks(missing), acceptor.address().text(),
             acceptor.turned_away());
      if (hello.rank < 0 || hello.rank >= hello_.size || !contains(missing, hello.rank)) continue;
      missing &= ~only(hello.rank);
      sockets_[hello.rank] = std::move(socket);
    }
  }

  void forget(int peer) { sockets_[peer] = {}, lower_ &= ~only(peer), higher_ &= ~only(peer); }

  void towards(int peer, const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      if (is_optional_) return forget(peer);
      if (dynamic_cast<const OutOfResources*>(&error)) throw;
      fail("no way to rank {}: {}. Check the firewall, or name an interface in TUTTI_SOCKET_IFNAME", peer,
           error.what());
    }
  }

  void call(int peer, const ListenInfo& listener, Time deadline) {
    sockets_[peer] = is_optional_ ? dial(ways_to(listener), deadline) : dial(ways_to(listener), deadline, kLostCall);
    send_hello(sockets_[peer], hello_);
  }

  /// Its first address, and then the others, those on a subnet of this rank's ahead.
  std::vector<Way> ways_to(const ListenInfo& listener) const {
    std::vector<Way> ways;
    std::vector<Way> routed;
    for (const Endpoint& to : listener.addresses) {
      if (to.length() == 0 || to.length() > sizeof(sockaddr_storage)) continue;
      if (to.family() == AF_UNIX) return {{to}};
      const auto own_that = [&](auto condition) {
        const auto found = std::ranges::find_if(interfaces_, condition);
        return found == interfaces_.end() ? std::nullopt : std::optional{found->address};
      };
      // Machines' private bridges often have the same address, but ranks of one machine agree in their first.
      if (!ways.empty() && own_that([&](const Interface& each) { return each.address.host() == to.host(); })) continue;
      const std::optional near = own_that([&](const Interface& each) { return each.is_on_subnet_of(to); });
      const std::optional any = own_that([&](const Interface& each) { return each.address.family() == to.family(); });
      (near || ways.empty() ? ways : routed).push_back({to, near ? near : any});
    }
    ways.insert(ways.end(), routed.begin(), routed.end());
    if (ways.empty()) fail("it gave no address");
    return ways;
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

  bool is_optional_;
  Seconds limit_;
  Hello hello_;
  const Secret& secret_;
  RankSet lower_, higher_;
  std::vector<Fd> sockets_;
  std::unique_ptr<Acceptor> acceptor_;
  std::vector<Interface> interfaces_;
};

/// Collective. False if `step` has failed on some rank, unless that rank is past `give_up` and so throws on all.
template <class Step>
bool try_on_all(Bootstrap& bootstrap, Time give_up, Step step) {
  const std::vector failures = bootstrap.run_on_all([&] {
    const Time warn_at = deadline_after(kLateAfter);
    try {
      return step(), 0;
    } catch (const OutOfResources&) {
      throw;
    } catch (const Error& error) {
      if (Clock::now() >= give_up) throw;
      if (Clock::now() >= warn_at) bootstrap.log().warn("still waiting for the ranks to connect: {}", error.what());
      return 1;
    }
  });
  return std::ranges::count(failures, 1) == 0;
}

}  // namespace

/// A rank that is held up looks like one behind a firewall, until the next all-gather has waited for it. So only a
/// second failure counts.
std::vector<Fd> connect_mesh(Bootstrap& bootstrap, RankSet peers, const ListInterfaces& local) {
  Seconds limit = kLateAfter;
  for (Time give_up = deadline_after(bootstrap.timeout());; give_up = Time::min(), limit = kStepLimit) {
    Mesh mesh{bootstrap, peers, false, limit};
    const auto listeners = bootstrap.run_on_all([&] { return peers ? mesh.listen(local()) : ListenInfo{}; });
    if (try_on_all(bootstrap, give_up, [&] { mesh.call_lower(listeners); }) &&
        try_on_all(bootstrap, give_up, [&] { mesh.meet_all(listeners); }))
      return std::move(mesh).sockets();
  }
}

std::vector<Fd> try_mesh(Bootstrap& bootstrap, RankSet peers, const ListInterfaces& local) {
  Mesh mesh{bootstrap, peers, true, kStepLimit};
  const auto listeners = bootstrap.run_on_all([&] {
    try {
      return peers ? mesh.listen(local()) : ListenInfo{};
    } catch (const Error&) {
      return ListenInfo{};
    }
  });
  const auto called = bootstrap.run_on_all([&] { return mesh.call_lower(listeners), mesh.connected(); });
  const auto met = bootstrap.run_on_all([&] {
    mesh.keep_mutual(called, bootstrap.rank());
    mesh.meet_all(listeners);
    return mesh.connected();
  });
  mesh.keep_mutual(met);
  return std::move(mesh).sockets();
}

}  // namespace tutti::detail
