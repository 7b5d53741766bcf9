#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "lib/bootstrap/hello.hpp"
#include "lib/options/values.hpp"
#include "lib/system/log.hpp"
#include "lib/system/socket.hpp"

namespace tutti::detail {

/// An all-gather over TCP, as a star around rank 0. When rank 0 meets a failure it passes it on, so that all ranks
/// throw the same cause.
class Rendezvous {
 public:
  /// Returns when all ranks have joined, in whatever order they start.
  Rendezvous(Address address, const Hello& hello, Seconds timeout, const Log& log);

  void allgather(std::span<const std::byte> in, std::span<std::byte> out);

  /// This rank's address on the network that joins the ranks.
  Endpoint local_address() const;

 private:
  enum class Kind : std::uint32_t { data, failure, waiting };

  void host();
  void collect(Lobby& lobby);
  void join(Time deadline);
  Fd dial(Time deadline) const;
  void tell_all(Kind kind, std::span<const std::byte> payload) const;
  static void tell(const Fd& socket, Kind kind, std::span<const std::byte> payload);
  void await_answer(std::span<std::byte> out, Time deadline) const;

  Address address_;
  Hello hello_;
  Seconds timeout_;
  Log log_;
  std::vector<Fd> sockets_;  // rank 0's are by rank; the others have one
};

}  // namespace tutti::detail
