#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tools/harness/mock_engine.hpp"
#include "tutti/communicator.hpp"

namespace tutti::doctor {

/// What one rank saw of the writes that came from a peer on one path.
struct Arrivals {
  struct Count {
    std::uint64_t broken = 0, of = 0;
  };

  int peer, path;
  bool is_mapped = false, has_copy_queue = false;  // from here to the peer
  Count whole_words{};
  Count signals{};   // that follow their data on its path
  Count crossing{};  // signals that take another path, after their data's acknowledgement
};

/// The room that `watch_arrivals` needs among a communicator's windows.
std::size_t arrivals_window_bytes(int ranks);

/// Collective. Loads all paths that are not relayed, both ways at once, for as long as the collective `goes_on` says.
std::vector<Arrivals> watch_arrivals(Communicator& comm, harness::MockEngine& engine,
                                     const std::function<bool()>& goes_on);

}  // namespace tutti::doctor
