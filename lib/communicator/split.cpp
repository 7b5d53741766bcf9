// A split is a communicator like any other, with its own region, connections and proxy, so it is as fast and fails
// alone. It meets through its parent, and where only other ranks join two of its own, the ancestor that has a route
// relays.

#include "lib/communicator/split.hpp"

#include <algorithm>
#include <cstring>

#include "lib/base/ranks.hpp"
#include "lib/communicator/transfers.hpp"
#include "lib/options/transports.hpp"

namespace tutti::detail {
namespace {

Options options_for(Group& parent, std::span<const int> members) {
  Options options = parent.options();
  options.rank = static_cast<int>(std::ranges::find(members, parent.rank()) - members.begin());
  options.size = static_cast<int>(members.size());
  options.timeout = parent.proxy().timeout();
  if (rdma_ban(options).empty()) lift_rdma_ban(options);  // the maps may be what overrode it
  options.peer_hca_map = options.peer_hca_maps = {};      // their paths are inherited
  options.environment.warnings.clear();
  options.allgather = [&parent, members](const void* in, void* out, std::size_t bytes) {
    std::vector<Transfer> transfers;
    for (auto* place = static_cast<std::byte*>(out); const int member : members) {
      transfers.push_back(Transfer::send(in, bytes, DType::u8, member));
      transfers.push_back(Transfer::recv(std::exchange(place, place + bytes), bytes, DType::u8, member));
    }
    send_recv_aside(parent, transfers);
  };
  return options;
}

Origin origin_for(Group& parent, std::span<const int> members) {
  Origin origin = parent.origin();
  Inheritance inheritance{parent.fabric(), members};
  for (const int member : members)
    inheritance.office_ranks.push_back(origin.root && origin.inheritance ? origin.inheritance->office_ranks[member]
                                                                         : member);
  if (!origin.root) origin.root = parent.shared_from_this();
  inheritance.office = &origin.root->proxy().post_office();
  const std::vector<int>& ranks = inheritance.office_ranks;
  for (std::size_t from = 0; from < ranks.size(); ++from)
    for (int to = 0; std::cmp_less(to, ranks.size()); ++to)
      if (contains(origin.root->fabric().reached[ranks[from]], ranks[to])) inheritance.posted[from] |= only(to);
  origin.inheritance = std::move(inheritance);
  return origin;
}

}  // namespace

std::shared_ptr<Group> split(Group& parent, int color, int key, const Adjust& adjust) {
  struct SplitKey {
    int color, key;
  };
  std::array<SplitKey, kMaxRanks> keys{};
  const std::span gathered = parent.gather(Collective::split, bytes_of(SplitKey{color, key}));
  std::memcpy(keys.data(), gathered.data(), gathered.size());
  if (color < 0) return nullptr;
  std::vector<int> members;
  for (int rank = 0; rank < parent.size(); ++rank)
    if (keys[rank].color == color) members.push_back(rank);
  std::ranges::stable_sort(members, {}, [&](int rank) { return keys[rank].key; });
  return make_subgroup(parent, members, adjust);
}

std::shared_ptr<Group> make_subgroup(Group& parent, std::span<const int> members, const Adjust& adjust) {
  parent.check();
  Options options = options_for(parent, members);
  if (adjust) adjust(options);
  return std::make_shared<Group>(options, 0, origin_for(parent, members));
}

}  // namespace tutti::detail
