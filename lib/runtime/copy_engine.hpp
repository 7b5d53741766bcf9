#pragma once

#include <cstddef>
#include <span>

namespace tutti::detail {

/// Copies between kernels' addresses, in order, beside running kernels. Both calls may block, and throw Error.
class CopyEngine {
 public:
  virtual ~CopyEngine() = default;

  virtual void start(std::byte* to, std::span<const std::byte> from) = 0;
  /// Returns when all that was started has landed.
  virtual void wait() = 0;
};

}  // namespace tutti::detail
