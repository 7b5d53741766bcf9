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
struct Proposal {
  FixedText<104> request;
  Arena::Stretch gap;
};
static_assert(sizeof(Proposal) <= kLineBytes);

/// A stretch of an arena, which keeps the arena's communicator open.
class Share {
 public:
  Share(Core& core, Arena& arena, Arena::Stretch stretch)
      : core_(core.shared_from_this()), arena_(arena), stretch_(stretch) {
    arena.take(stretch);
  }
  ~Share() { arena_.give_back(stretch_); }
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;

  std::uint64_t start() const { return stretch_.start; }

 private:
  std::shared_ptr<Core> core_;
  Arena& arena_;
  Arena::Stretch stretch_;
};

/// The gap that all ranks have found for one request. From here on they judge alike, and so all throw or none.
Arena::Stretch agree(Core& core, std::string_view request, const Arena& arena, std::uint64_t length) {
  const Proposal own{decltype(Proposal::request){request}, arena.find(length)};
  const std::span all = core.gather(Collective::resource, bytes_of(own));
  const auto proposal_of = [&](int rank) {
    Proposal proposal;
    std::memcpy(&proposal, &all[rank * sizeof proposal], sizeof proposal);
    return proposal;
  };
  const Proposal first = proposal_of(0);
  for (int rank = 1; rank < core.size(); ++rank) {
    const Proposal other = proposal_of(rank);
    if (other.request != first.request)
      fail("rank {} asked for {}, and rank 0 for {}; expected the same", rank, other.request.view(),
           first.request.view());
    if (other.gap.start != first.gap.start || std::min(other.gap.length, length) != std::min(first.gap.length, length))
      fail("ranks 0 and {} have no common place for {}; expected them to have destroyed the same earlier ones", rank,
           request);
  }
  return first.gap;
}

/// Takes a stretch and has `clear` zero it, at a time when no rank's put can land there.
template <class Clear>
std::shared_ptr<const Share> occupy(Core& core, Arena& arena, Arena::Stretch stretch, Clear clear) {
  try {
    auto share = std::make_shared<const Share>(core, arena, stretch);
    core.call_roll();  // what was sent to the stretch's last owner has landed
    clear();
    core.gather(Collective::resource, {});
    return share;
  } catch (const std::exception& error) {
    core.fail_with(fmt::format("rank {} could not make a resource: {}", core.rank(), error.what()));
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

ContextsView view_for(const Core& core, const Requirements& requirements, std::uint64_t first_line) {
  const auto local_to = [&](int rank) { return ranks_below(core.size()) & ~core.fabric().nodes[rank].remote; };
  const auto place_of = [&](int rank) { return std::popcount(local_to(rank) & ranks_below(rank)); };
  const RankSet world = ranks_below(core.size());
  const RankSet local = local_to(core.rank());
  RankSet rail = 0;
  for (const int rank : Ranks{world}) rail |= place_of(rank) == place_of(core.rank()) ? only(rank) : 0;
  return {.contexts = requirements.contexts,
          .signals = requirements.signals,
          .counters = requirements.counters,
          .barriers = requirements.barriers,
          .world = team_of<WorldRank>(world, core.rank()),
          .local = team_of<LocalRank>(local, core.rank()),
          .rail = team_of<RailRank>(rail, core.rank()),
          .wiring = core.wiring(),
          .reachable = requirements.reach == Reach::full ? world : local | rail,
          .first_line = static_cast<std::uint32_t>(first_line)};
}

}  // namespace

Contexts make_contexts(Core& core, const Requirements& requirements) {
  const auto [contexts, signals, counters, barriers, reach] = requirements;
  const std::string request = fmt::format("{} {} contexts of {} signals, {} counters and {} barriers", contexts,
                                          name_of(reach), signals, counters, barriers);
  const bool sensible = contexts > 0 && std::min({signals, counters, barriers}) >= 0 && is_named(reach);
  const std::uint64_t words = std::uint64_t{0} + signals + counters + barriers;
  const std::uint64_t lines = sensible ? std::max<std::uint64_t>(words, 1) * contexts : 0;
  const Arena::Stretch gap = agree(core, request, core.stripes(), lines);
  if (!sensible)
    fail("asked for {}; expected at least one context, no negative count, and a reach of full or rail", request);
  if (gap.length < lines)
    fail("asked for {}, which is {} in all; the communicator has room for {} of its {}", request, lines, gap.length,
         kStripeLines);

  auto share = occupy(core, core.stripes(), {gap.start, lines}, [&] {
    for (const std::span part : {core.region().inbound(), core.region().outbound()})
      std::ranges::fill(part.subspan(line_offset(gap.start, core.size()), lines * kLineBytes), std::byte{});
    core.runtime().clear(std::as_writable_bytes(std::span{&core.wiring().ledger->lines[gap.start], lines}));
  });
  return {view_for(core, requirements, share->start()), share};
}

std::pair<Resource<WindowView>, std::byte*> make_window(Core& core, std::size_t bytes, Memory memory) {
  const std::uint64_t lines = std::max<std::uint64_t>(bytes / kLineBytes + (bytes % kLineBytes != 0), 1);
  const std::string request = fmt::format("a {} window of {} bytes", name_of(memory), bytes);
  const Arena::Stretch gap = agree(core, request, core.windows(), lines);
  if (!is_named(memory)) fail("asked for {}; expected its memory to be {}", request, one_of<Memory>());
  if (gap.length < lines)
    fail(
        "asked for a window of {} bytes, but there is room for {}. Options::window_bytes (TUTTI_WINDOW_BYTES) sets the "
        "total",
        bytes, gap.length * kLineBytes);

  const std::size_t offset = part_bytes(core.size()) + gap.start * kLineBytes;
  const bool in_twin = memory == Memory::device && core.has_twins();
  const std::span on_host = core.region().inbound().subspan(offset, bytes);
  const WindowView view{core.wiring().part(in_twin, core.rank()) + offset, bytes};
  auto share = occupy(core, core.windows(), {gap.start, lines}, [&] {
    in_twin ? core.runtime().clear({view.data, bytes}) : void(std::ranges::fill(on_host, std::byte{}));
  });
  return {Resource<WindowView>{view, share}, memory == Memory::host ? on_host.data() : nullptr};
}

}  // namespace tutti::detail
