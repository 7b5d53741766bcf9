// An id names the machine that made it, and rank 0 usually listens there. If rank 0 is elsewhere, it leaves its address
// at a signpost, which the id's maker keeps on the UDP port of the same number. The other ranks ask there while nobody
// takes their calls. Only those who know the token get an answer, or are believed.
#pragma once

#include <optional>
#include <thread>
#include <vector>

#include "lib/base/fork.hpp"
#include "lib/base/log.hpp"
#include "lib/base/socket.hpp"
#include "lib/bootstrap/secret.hpp"
#include "lib/options/values.hpp"

namespace tutti::detail {

/// What an id has room for.
inline constexpr std::size_t kLongestAddress = 88;

/// A port that is bound, so that the system gives it to nobody else, but not listening, so that rank 0 can.
struct ReservedAddress {
  /// It names as many of the interfaces as fit, since this rank cannot know which the others reach.
  explicit ReservedAddress(const std::vector<Interface>& interfaces);

  Fd socket;
  Address address;
};

/// By the first host alone: the others may be private bridges, which have the same address everywhere.
bool is_this_machine(const Address& address);

class Signpost {
 public:
  /// Throws Error if the UDP port is taken.
  Signpost(const Address& address, const Secret& secret);
  ~Signpost();
  Signpost(const Signpost&) = delete;
  Signpost& operator=(const Signpost&) = delete;

 private:
  Fd socket_;
  CloseOnFork kept_{socket_.get()};
  std::jthread thread_;
};

/// Throws Error if the signpost does not answer in time.
void post_address(const Address& signpost, const Secret& secret, const Address& own, Seconds timeout, const Log& log);

/// One short try. None unless rank 0 has posted one.
std::optional<Address> ask_for_address(const Address& signpost, const Secret& secret);

}  // namespace tutti::detail
