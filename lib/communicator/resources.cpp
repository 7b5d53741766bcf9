#include "lib/communicator/resources.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "lib/base/error.hpp"
#include "lib/base/names.hpp"
#include "lib/base/ranks.hpp"
#include "lib/base/socket.hpp"

namespace tutti::detail {
namespace {

/// What a rank asks for, and where it has room.
struct ResourceRequest {
  FixedText<104> request;
  Arena::Extent gap;
};
static_assert(sizeof(ResourceRequest) <= kLineBytes);

/// An extent of an arena, which keeps the arena's communicator open.
class Allocation {
 public:
  Allocation(Group& group, Arena& arena, Arena::Extent extent)
      : group_(group.shared_from_this()), arena_(arena), extent_(extent) {
    arena.take(extent);
  }
  ~Allocation() { arena_.give_back(extent_); }
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  std::uint64_t start() const { return extent_.start; }

 private:
  std::shared_ptr<Group> group_;
  Arena& arena_;
  Arena::Extent extent_;
};

/// The gap that all ranks have found for one request. From here on they judge alike, and so all throw or none.
Arena::Extent agree(Group& group, std::string_view request, const Arena& arena, std::uint64_t length) {
  const ResourceRequest own{decltype(ResourceRequest::request){request}, arena.find(length)};
  const std::span all = group.gather(Collective::resource, bytes_of(own));
  const auto request_of = [&](int rank) {
    ResourceRequest each;
    std::memcpy(&each, &all[rank * sizeof each], sizeof each);
    return each;
  };
  const ResourceRequest first = request_of(0);
  for (int rank = 1; rank < group.size(); ++rank) {
    const ResourceRequest other = request_of(rank);
    if (other.request != first.request)
      fail("rank {} asked for {}, and rank 0 for {}; expected the same", rank, other.request.view(),
           first.request.view());
    if (other.gap.start != first.gap.start || std::min(other.gap.length, length) != std::min(first.gap.length, length))
      fail("ranks 0 and {} have no common place for {}; expected them to have destroyed the same earlier ones", rank,
           request);
  }
  return first.gap;
}

/// Takes an extent and has `clear` zero it, at a time when no rank's put can land there.
template <class Clear>
std::shared_ptr<const Allocation> occupy(Group& group, Arena& arena, Arena::Extent extent, Clear clear) {
  try {
    auto allocation = std::make_shared<const Allocation>(group, arena, extent);
    group.flush_all();  // what was sent to the extent's last owner has landed
    clear();
    group.gather(Collective::resource, {});
    return allocation;
  } catch (const std::exception& error) {
    group.fail_with(fmt::format("rank {} could not make a resource: {}", group.rank(), error.what()));
    throw;
  }
}

template <class Rank>
Team<Rank> team_of(RankSet members, int rank) {
  Team<Rank> team{};
  for (const int member : Ranks{members}) {
    if (member == rank) team.rank = {team.size};
    team.world_ranks[team.size++] = static_cast<std::uint8_t>(member);
  }
  return team;
}

ContextsView view_for(const Group& group, const Requirements& requirements, std::uint64_t first_line) {
  const auto local_to = [&](int rank) { return ranks_below(group.size()) & ~group.fabric().nodes[rank].remote; };
  const auto place_of = [&](int rank) { return std::popcount(local_to(rank) & ranks_below(rank)); };
  const RankSet world = ranks_below(group.size());
  const RankSet local = local_to(group.rank());
  RankSet rail = 0;
  for (const int rank : Ranks{world}) rail |= place_of(rank) == place_of(group.rank()) ? only(rank) : 0;
  return {.contexts = requirements.contexts,
          .signals = requirements.signals,
          .counters = requirements.counters,
          .barriers = requirements.barriers,
          .world = team_of<WorldRank>(world, group.rank()),
          .local = team_of<LocalRank>(local, group.rank()),
          .rail = team_of<RailRank>(rail, group.rank()),
          .comm = group.comm(),
          .reachable = requirements.reach == Reach::full ? world : local | rail,
          .first_line = static_cast<std::uint32_t>(first_line)};
}

}  // namespace

Contexts make_contexts(Group& group, const Requirements& requirements) {
  const auto [contexts, signals, counters, barriers, reach] = requirements;
  const std::string request = fmt::format("{} {} contexts of {} signals, {} counters and {} barriers", contexts,
                                          name_of(reach), signals, counters, barriers);
  const bool sensible = contexts > 0 && std::min({signals, counters, barriers}) >= 0 && is_named(reach);
  const std::uint64_t words = std::uint64_t{0} + signals + counters + barriers;
  const std::uint64_t lines = sensible ? std::max<std::uint64_t>(words, 1) * contexts : 0;
  const Arena::Extent gap = agree(group, request, group.stripes(), lines);
  if (!sensible)
    fail("asked for {}; expected at least one context, no negative count, and a reach of full or rail", request);
  if (gap.length < lines)
    fail("asked for {}, which is {} in all; the communicator has room for {} of its {}", request, lines, gap.length,
         kStripeLines);

  auto allocation = occupy(group, group.stripes(), {gap.start, lines}, [&] {
    for (const std::span part : {group.region().inbound(), group.region().outbound()})
      std::ranges::fill(part.subspan(line_offset(gap.start, group.size()), lines * kLineBytes), std::byte{});
    group.runtime().clear(std::as_writable_bytes(std::span{&group.comm().state->lines[gap.start], lines}));
  });
  return {view_for(group, requirements, allocation->start()), allocation};
}

std::pair<Resource<WindowView>, std::byte*> make_window(Group& group, std::size_t bytes, Memory memory) {
  const std::uint64_t lines = std::max<std::uint64_t>(bytes / kLineBytes + (bytes % kLineBytes != 0), 1);
  const std::string request = fmt::format("a {} window of {} bytes", name_of(memory), bytes);
  const Arena::Extent gap = agree(group, request, group.windows(), lines);
  if (!is_named(memory)) fail("asked for {}; expected its memory to be {}", request, one_of<Memory>());
  if (gap.length < lines)
    fail(
        "asked for a window of {} bytes, but there is room for {}. Options::window_bytes (TUTTI_WINDOW_BYTES) sets the "
        "total",
        bytes, gap.length * kLineBytes);

  const std::size_t offset = part_bytes(group.size()) + gap.start * kLineBytes;
  const bool in_device_buffer = memory == Memory::device && group.has_device_buffer();
  const std::span on_host = group.region().inbound().subspan(offset, bytes);
  const WindowView view{group.comm().part(in_device_buffer, group.rank()) + offset, bytes};
  auto allocation = occupy(group, group.windows(), {gap.start, lines}, [&] {
    in_device_buffer ? group.runtime().clear({view.data, bytes}) : void(std::ranges::fill(on_host, std::byte{}));
  });
  return {Resource<WindowView>{view, allocation}, memory == Memory::host ? on_host.data() : nullptr};
}

}  // namespace tutti::detail
