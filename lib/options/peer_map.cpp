#include "lib/options/peer_map.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/error.hpp"
#include "lib/base/number.hpp"
#include "lib/base/ranks.hpp"
#include "lib/options/values.hpp"

namespace tutti::detail {
namespace {

constexpr std::string_view kNone = "none";

PeerMap::Devices parse_devices(std::string_view text) {
  PeerMap::Devices devices;
  if (equal_words(text, kNone)) return devices;
  const std::vector items = split(text, "/");
  if (items.empty() || items.size() > kMaxPorts) fail("expected 1 to {} paths, such as 0/2, or {}", kMaxPorts, kNone);
  for (const std::string_view item : items) {
    const int index = parse_number<int>(item).value_or(-1);
    if (index < 0 || index >= kMaxPorts) fail("expected device indices from 0 to {}, such as 0/2", kMaxPorts - 1);
    devices.push_back(index);
  }
  return devices;
}

void parse_entries(std::string_view text, int rank, int size, PeerMap& map) {
  const RankSet peers = peers_of(rank, size);
  RankSet missing = peers;
  for (const std::string_view entry : split(text, ",\n")) {
    try {
      const std::size_t equals = entry.find('=');
      const auto peer = parse_number<int>(trimmed(entry.substr(0, equals)));
      if (!peer || equals == std::string_view::npos) fail("expected PEER=DEVICE/DEVICE, such as 1=0/2");
      if (entry.find_first_of("=#", equals + 1) != std::string_view::npos)
        fail("expected a comma between entries, and no comment");
      if (*peer == rank) fail("that is this rank itself; expected {}. Is this another rank's map?", name_ranks(peers));
      if (*peer < 0 || *peer >= size) fail("there is no rank {}; expected {}", *peer, name_ranks(peers));
      if (!contains(missing, *peer)) fail("rank {} is there already; expected each peer once", *peer);
      missing &= ~only(*peer);
      map.peers[*peer] = parse_devices(trimmed(entry.substr(equals + 1)));
    } catch (const Error& error) {
      fail("{} has the entry {:?}; {}", map.setting.view(), entry, error.what());
    }
  }
  if (missing)
    fail("{} gives this rank {:?}, which leaves out {}; expected an entry for every peer, such as {}=0/2 or {}={}",
         map.setting.view(), text, name_ranks(missing), *Ranks{missing}, *Ranks{missing}, kNone);
}

}  // namespace

PeerMap PeerMap::of(const Options& options) {
  const bool own = !trimmed(options.peer_hca_map).empty();
  const std::string_view text = trimmed(own ? options.peer_hca_map : options.peer_hca_maps);
  if (text.empty()) return {};
  const std::string setting = setting_of(options, own ? "peer_hca_map" : "peer_hca_maps", text);
  require_replaced(setting, text);
  if (options.size == 1) return {};

  // A file with a rank on each line needs no semicolons.
  const std::vector maps = split(text, own || text.find(';') != std::string_view::npos ? ";" : "\n");
  if (own && maps.size() != 1)
    fail("{} is {:?}, which holds {} maps; expected only this rank's. TUTTI_PEER_HCA_MAPS takes them all", setting,
         text, maps.size());
  if (!own && std::cmp_not_equal(maps.size(), options.size))
    fail("{} is {:?}, which holds {} map{}; expected one for each of the {} ranks, separated by semicolons", setting,
         text, maps.size(), maps.size() == 1 ? "" : "s", options.size);
  PeerMap map{FixedText<32>{setting}};
  parse_entries(maps[own ? 0 : options.rank], options.rank, options.size, map);
  return map;
}

std::string PeerMap::entry(int peer) const {
  const Devices& devices = peers[peer];
  return devices.empty() ? fmt::format("{}={}", peer, kNone)
                         : fmt::format("{}={}", peer, fmt::join(devices.begin(), devices.end(), "/"));
}

std::string format_maps(std::span<const PeerMap> maps) {
  const int size = static_cast<int>(maps.size());
  std::vector<std::string> texts;
  for (int rank = 0; rank < size; ++rank) {
    std::vector<std::string> entries;
    for (const int peer : Ranks{peers_of(rank, size)}) entries.push_back(maps[rank].entry(peer));
    texts.push_back(fmt::to_string(fmt::join(entries, ",")));
  }
  return fmt::to_string(fmt::join(texts, ";"));
}

void require_matching(std::span<const PeerMap> maps) {
  for (int high = 1; std::cmp_less(high, maps.size()); ++high) {
    if (maps[high].given() != maps[0].given()) {
      const int with = maps[0].given() ? 0 : high;
      fail("rank {} has {} and rank {} has no map; expected one on every rank, or on none to route automatically", with,
           maps[with].setting.view(), high - with);
    }
    for (int low = 0; low < high; ++low)
      if (maps[low].peers[high].size() != maps[high].peers[low].size())
        fail("{} has {:?} on rank {} but {:?} on rank {}; expected the same number of paths at both ends",
             maps[low].setting.view(), maps[low].entry(high), low, maps[high].entry(low), high);
  }
}

}  // namespace tutti::detail
