#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "lib/base/log.hpp"
#include "lib/base/socket.hpp"
#include "lib/bootstrap/acceptor.hpp"
#include "lib/bootstrap/frame.hpp"
#include "lib/options/values.hpp"

namespace tutti::detail {

/// Every endpoint of an address, whose host may be a list with commas. Throws Error if one is unknown.
std::vector<Endpoint> resolve_all(const Address& address);

/// Where to listen, so that ranks which are given `address` get through.
Endpoint listening_address(const Address& address);

/// An all-gather over TCP, as a star around rank 0. When rank 0 meets a failure it passes it on, so that all ranks
/// throw the same cause. A caller that is not of this job fails alone.
class Rendezvous {
 public:
  /// Returns when all ranks have joined, in whatever order they start. If `address` has a signpost, that may send
  /// this rank elsewhere.
  Rendezvous(Address address, Identity identity, Seconds timeout, Log log, bool has_signpost = false);

  void allgather(std::span<const std::byte> in, std::span<std::byte> out);

  /// This rank's address on the network that joins the ranks.
  Endpoint local_address() const;

 private:
  using Kind = Frame::Kind;

  void host();
  void collect(Acceptor& acceptor);
  void join(Time deadline);
  Fd dial(Time deadline) const;
  /// One try at being let in. Returns why another is needed, or nothing.
  std::string enter(Time deadline);
  void tell_all(Kind kind, std::span<const std::byte> payload) const;
  void await_answer(std::span<std::byte> out, Time deadline) const;
  [[noreturn]] void lose_root(const Error& error) const;

  Address address_;
  Identity own_;
  Seconds timeout_;
  Log log_;
  bool has_signpost_;
  std::vector<Fd> sockets_;  // rank 0's are by rank; the others have one
};

}  // namespace tutti::detail
