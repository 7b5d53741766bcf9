#pragma once

#include <cstdint>
#include <vector>

#include "lib/network/attachment.hpp"
#include "lib/network/regions.hpp"

namespace tutti::detail {

/// Passes on the slices and credits of send and recv to peers that are not mapped. Channel i takes a peer's path i mod
/// their number.
class P2pProtocol final : public Protocol {
 public:
  P2pProtocol(const GroupRegion& region, const RegisteredMemory& memory, Attachment& attachment, RankSet peers);

  bool poll() override;
  void add_doorbells(Doorbells& doorbells) const override;
  RankSet undelivered() const override;

 private:
  struct Route {
    int peer, channel;
    Flow* flow;
    std::uint64_t slices = 0, credits = 0;  // passed on
  };

  bool pass_on(Route& route);

  const GroupRegion& region_;
  const RegisteredMemory& memory_;
  const Health& health_;
  int rank_, size_;
  std::vector<Route> routes_;
};

}  // namespace tutti::detail
