#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "device/program.hpp"
#include "support/fixture.hpp"

namespace tutti::test {

using Program = std::vector<Instruction>;
using Results = std::vector<std::uint64_t>;

/// A rank's communicator with contexts and a window, on which to run programs.
class Rig {
 public:
  Rig(Rank& rank, const Requirements& requirements, std::size_t window_bytes = 1 << 20);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;

  /// One kernel with a block for each program. Returns their results in a row, or throws if the communicator has
  /// failed.
  Results run_blocks(const std::vector<Program>& programs);
  Results run(const Program& program) { return run_blocks({program}); }
  /// Returns when all ranks have called it.
  void meet();

  int rank() const { return comm.rank(); }
  int size() const { return comm.size(); }
  int next() const { return (rank() + 1) % size(); }
  int previous() const { return (rank() + size() - 1) % size(); }

  /// Bytes that depend on the `tag` and on their place in the extent. Tag 0 gives zeros.
  void fill(std::size_t at, std::size_t bytes, std::uint64_t tag) const;
  bool holds(std::size_t at, std::size_t bytes, std::uint64_t tag) const;

  Communicator comm;
  Contexts contexts;
  Window window;
  std::optional<Window> device_window;
  std::optional<WindowView> window_view;  // to use instead
  Results last_results;                   // also of a kernel that failed

 private:
  Rank& rank_;
  Window code_;
};

}  // namespace tutti::test
