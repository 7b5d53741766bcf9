#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/protocol/rma.hpp"

namespace tutti::detail {

TUTTI_HOST_DEVICE const Team<WorldRank>& team_of(const ContextsView& view, WorldRank) { return view.world; }
TUTTI_HOST_DEVICE const Team<LocalRank>& team_of(const ContextsView& view, LocalRank) { return view.local; }
TUTTI_HOST_DEVICE const Team<RailRank>& team_of(const ContextsView& view, RailRank) { return view.rail; }

/// The checks of a call's arguments. All threads of the group make them, and one that fails fails the communicator.
template <class P, class Coop>
class Checks {
 public:
  TUTTI_DEVICE explicit Checks(const ContextsView& view) : view_(view) {}

  TUTTI_DEVICE bool require(bool holds, Fault fault, std::uint64_t a, std::uint64_t b = 0, std::uint64_t c = 0) const {
    if (view_.abi.version != kDeviceAbi) return report_other_abi(), false;
    if (holds) return true;
    if (Coop::thread() == 0) RmaOps<P>{view_, 0}.report_fault(fault, a, b, c);
    return Coop::all(false);
  }

  TUTTI_DEVICE bool index(Fault fault, int index, int limit) const {
    const auto at = static_cast<std::uint64_t>(index);  // a negative one lands beyond any limit
    const auto end = static_cast<std::uint64_t>(limit);
    return require(at < end, fault, at, end);
  }

  template <class Rank>
  TUTTI_DEVICE bool peer(Rank peer) const {
    const Team<Rank>& team = team_of(view_, peer);
    if (!index(Fault::peer, peer.value, team.size)) return false;
    const int world = team.to_world(peer).value;
    return require(contains(view_.reachable, world), Fault::reach, static_cast<std::uint64_t>(world));
  }

  TUTTI_DEVICE bool place(Place place, std::size_t bytes) const {
    const std::uint64_t start = offset_of({place.window, 0, 0});
    const std::uint64_t end = view_.comm.inbound_bytes;
    return require(start >= windows_offset(view_.world.size) && start <= end && place.window_bytes <= end - start,
                   Fault::window, 0) &&
           require(place.offset <= place.window_bytes && bytes <= place.window_bytes - place.offset, Fault::range,
                   bytes, place.offset, place.window_bytes);
  }

  TUTTI_DEVICE bool in_device_buffer(Place place) const { return start_in(true, place) <= view_.comm.inbound_bytes; }
  /// In the inbound part or its device buffer, of any rank.
  TUTTI_DEVICE std::uint64_t offset_of(Place place) const {
    return start_in(in_device_buffer(place), place) + place.offset;
  }

 private:
  /// Nothing else in the view can be trusted, not even where the abort word is.
  TUTTI_DEVICE void report_other_abi() const {
    for (std::uint64_t polls = 0, seen = 0; !((seen = P::load_acquire(view_.abi.fault)) & AbiStamp::kHeard); ++polls) {
      if (seen == 0) P::store_release(view_.abi.fault, kDeviceAbi);
      P::relax(polls);
    }
  }

  TUTTI_DEVICE std::uint64_t start_in(bool on_device, Place place) const {
    return reinterpret_cast<std::uintptr_t>(place.window) -
           reinterpret_cast<std::uintptr_t>(view_.comm.part(on_device, view_.world.rank.value));
  }

  const ContextsView& view_;
};

}  // namespace tutti::detail
