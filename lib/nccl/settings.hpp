// A communicator's options, from the environment and from the caller's ncclConfig_t.
#pragma once

#include <optional>
#include <string>

#include "lib/nccl/abi.hpp"
#include "tutti/options.hpp"

namespace tutti::detail::nccl {

/// The environment's, over the defaults that NCCL's callers need. The device is the calling thread's GPU, unless
/// TUTTI_DEVICE is `host`; its index is not looked up.
Options settings();

/// What tutti takes from an ncclConfig_t. As in NCCL, a variable comes before it.
class Config {
 public:
  /// Throws Error if `config` is not null and not set up.
  explicit Config(const ncclConfig_t* config);

  bool blocking_or(bool otherwise) const { return blocking_.value_or(otherwise); }
  /// Leaves a bad value for the constructor to report, so that the other ranks do not wait.
  void apply_to(Options& options) const;

 private:
  std::optional<bool> blocking_;
  std::string network_;
  std::optional<int> traffic_class_;
};

}  // namespace tutti::detail::nccl
