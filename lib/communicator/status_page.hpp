// What a communicator shows to `tutti status`.
//
// The page is an unnamed memory file, which a reader finds among the process's descriptors. So the system keeps other
// users out, a stopped process can still be read, and nothing is left behind.
#pragma once

#include <cstdint>

#include "lib/base/text.hpp"
#include "tutti/detail/protocol/layout.hpp"
#include "tutti/paths.hpp"

namespace tutti::detail {

inline constexpr const char* kStatusFileName = "tutti-status";

/// Only the proxy writes it, with no lock: a reader may see two moments at once, and must trust no index.
struct StatusPage {
  static constexpr std::uint32_t kLayout = 3;

  struct Path {
    int peer;
    PathKind kind;
    PathStats stats;
    FixedText<256> text;
  };

  std::uint32_t layout;  // first in every version
  int rank, size;
  FixedText<128> address;
  std::int64_t seen_ns;  // by the steady clock, which all processes share
  std::uint64_t call;
  Header header;
  RankSet awaited;
  std::int64_t awaited_since_ns;
  FixedText<80> kernel_awaits;  // one of the user's
  std::int64_t kernel_since_ns;
  std::uint64_t times_last[kMaxRanks];  // looks that found a call waiting for this peer alone
  FixedText<960> failure;
  int path_count;
  Path paths[kMaxRanks * kRoutes];
};

}  // namespace tutti::detail
