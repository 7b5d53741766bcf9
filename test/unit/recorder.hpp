#pragma once

#include <cstdint>
#include <vector>

#include "lib/transport/connection.hpp"

namespace tutti::detail {

/// A connection that finishes a put only when it is told to.
struct Recorder final : Connection {
  Recorder() : Connection("recorder") {}
  bool progress() override { return false; }
  bool delivered() override { return is_acknowledged || finished() == posted(); }
  void check_liveness() override {}
  using Connection::finish_put;

  bool is_acknowledged = false;  // as by the kernel of a frozen peer
  std::vector<std::uint32_t> targets;
  std::vector<std::size_t> lengths;

 protected:
  void start(const Put& put) override { targets.push_back(put.target), lengths.push_back(put.data.size()); }
};

}  // namespace tutti::detail
