#include "lib/communicator/device_api.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "lib/base/error.hpp"
#include "lib/base/names.hpp"
#include "lib/base/ranks.hpp"
#include "lib/communicator/group.hpp"

namespace tutti::detail {
namespace {

/// What a rank asks for, and where it has room.
struct ResourceRequest {
  FixedText<104> request;
  Arena::Extent gap;
};
static_assert(sizeof(ResourceRequest) <= kLineBytes);

template <class Rank>
Team<Rank> team_of(RankSet members, int rank) {
  Team<Rank> team{};
  for (const int member : Ranks{members}) {
    if (member == rank) team.rank = {team.size};
    team.world_ranks[team.size++] = static_cast<std::uint8_t>(member);
  }
  return team;
}

}  // namespace

/// An extent of an arena, which keeps the arena's communicator open.
class DeviceApi::Allocation {
 public:
  Allocation(Group& group, Arena& arena, Arena::Extent extent)
      : group_(group.shared_from_this()), arena_(arena), extent_(extent) {
    arena.take(extent);
  }
  ~Allocation() {
    if (!group_->is_inherited()) arena_.give_back(extent_);
  }
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  std::uint64_t start() const { return extent_.start; }

 private:
  std::shared_ptr<Group> group_;
  Arena& arena_;
  Arena::Extent extent_;
};

/// The gap that all ranks have found for one request. From here on they judge alike, and so all throw or none.
Arena::Extent DeviceApi::agree(std::string_view request, const Arena& arena, std::uint64_t length) {
  const ResourceRequest own{decltype(ResourceRequest::request){request}, arena.find(length)};
  const std::span all = group_.gather(Collective::resource, bytes_of(own));
  const auto request_of = [&](int rank) {
    ResourceRequest each;
    std::memcpy(&each, &all[rank * sizeof each], sizeof each);
    return each;
  };
  const ResourceRequest first = request_of(0);
  for (int rank = 1; rank < group_.size(); ++rank) {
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
std::shared_ptr<const DeviceApi::Allocation> DeviceApi::occupy(Arena& arena, Arena::Extent extent, Clear clear) {
  try {
    auto allocation = std::make_shared<const Allocation>(group_, arena, extent);
    if (!protocol_) {
      std::vector<int> all(static_cast<std::size_t>(group_.size()));
      std::iota(all.begin(), all.end(), 0);
      Options options = group_.options();
      options.timeout = group_.health().timeout;
      group_.meet(all, options, [&] { group_.check(); }, [&](Bootstrap& bootstrap) { set_up(bootstrap); });
    }
    flush_all();  // what was sent to the extent's last owner has landed
    clear();
    group_.gather(Collective::resource, {});
    return allocation;
  } catch (const std::exception& error) {
    group_.health().fail(fmt::format("rank {} could not make a resource: {}", group_.rank(), error.what()));
    throw;
  }
}

ContextsView DeviceApi::view_for(const Requirements& requirements, std::uint64_t first_line) const {
  const auto place_of = [&](int rank) { return std::popcount(local_[rank] & ranks_below(rank)); };
  const RankSet world = ranks_below(group_.size());
  const RankSet local = local_[group_.rank()];
  RankSet rail = 0;
  for (const int rank : Ranks{world}) rail |= place_of(rank) == place_of(group_.rank()) ? only(rank) : 0;
  return {.abi = {.fault = &comm_.head->abi_fault},
          .contexts = requirements.contexts,
          .signals = requirements.signals,
          .counters = requirements.counters,
          .barriers = requirements.barriers,
          .world = team_of<WorldRank>(world, group_.rank()),
          .local = team_of<LocalRank>(local, group_.rank()),
          .rail = team_of<RailRank>(rail, group_.rank()),
          .comm = comm_,
          .reachable = requirements.reach == Reach::full ? world : local | rail,
          .first_line = static_cast<std::uint32_t>(first_line)};
}

Contexts DeviceApi::make_contexts(const Requirements& requirements) {
  const auto [contexts, signals, counters, barriers, reach] = requirements;
  const std::string request = fmt::format("{} {} contexts of {} signals, {} counters and {} barriers", contexts,
                                          name_of(reach), signals, counters, barriers);
  const bool sensible = contexts > 0 && std::min({signals, counters, barriers}) >= 0 && is_named(reach);
  const std::uint64_t words = std::uint64_t{0} + signals + counters + barriers;
  const std::uint64_t lines = sensible ? std::max<std::uint64_t>(words, 1) * contexts : 0;
  const Arena::Extent gap = agree(request, stripes_, lines);
  if (!sensible)
    fail("asked for {}; expected at least one context, no negative count, and a reach of full or rail", request);
  if (gap.length < lines)
    fail("asked for {}, which is {} in all; the communicator has room for {} of its {}", request, lines, gap.length,
         kStripeLines);

  auto allocation = occupy(stripes_, {gap.start, lines}, [&] {
    for (const std::span part : {group_.rma_region_->inbound(), group_.rma_region_->outbound()})
      std::ranges::fill(part.subspan(line_offset(gap.start, group_.size()), lines * kLineBytes), std::byte{});
    group_.runtime().clear(std::as_writable_bytes(std::span{&comm_.state->lines[gap.start], lines}));
  });
  return {view_for(requirements, allocation->start()), allocation};
}

std::pair<Resource<WindowView>, std::byte*> DeviceApi::make_window(std::size_t bytes, Memory memory) {
  const std::uint64_t lines = std::max<std::uint64_t>(bytes / kLineBytes + (bytes % kLineBytes != 0), 1);
  const std::string request = fmt::format("a {} window of {} bytes", name_of(memory), bytes);
  const Arena::Extent gap = agree(request, windows_, lines);
  if (!is_named(memory)) fail("asked for {}; expected its memory to be {}", request, one_of<Memory>());
  if (gap.length < lines)
    fail(
        "asked for a window of {} bytes, but there is room for {}. Options::window_bytes (TUTTI_WINDOW_BYTES) sets the "
        "total",
        bytes, gap.length * kLineBytes);

  const std::size_t offset = windows_offset(group_.size()) + gap.start * kLineBytes;
  WindowView view{nullptr, bytes};
  std::span<std::byte> on_host;
  auto allocation = occupy(windows_, {gap.start, lines}, [&] {
    const bool on_device = memory == Memory::device && has_device_buffer_;
    view.data = comm_.part(on_device, group_.rank()) + offset;
    on_host = group_.rma_region_->inbound().subspan(offset, bytes);
    on_device ? group_.runtime().clear({view.data, bytes}) : void(std::ranges::fill(on_host, std::byte{}));
  });
  return {Resource<WindowView>{view, allocation}, memory == Memory::host ? on_host.data() : nullptr};
}

}  // namespace tutti::detail
