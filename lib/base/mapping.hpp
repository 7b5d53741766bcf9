#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "lib/base/owner.hpp"

namespace tutti::detail {

/// Owns a range of mapped memory. Forked children do not inherit it, so pinned pages never turn copy-on-write.
class Mapping {
 public:
  /// Zeroed memory of this process.
  explicit Mapping(std::size_t bytes) : Mapping(Fd{}, bytes) {}
  /// A view of a memory file, which must be large enough.
  Mapping(const Fd& file, std::size_t bytes);

  std::byte* data() const { return memory_.get(); }
  std::span<std::byte> bytes() const { return {memory_.get(), memory_.get_deleter().bytes}; }

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* memory) const noexcept;
  };
  std::unique_ptr<std::byte, Unmap> memory_;
};

/// Zeroed memory that other processes can map. It has a label but no path, so nothing outlives a killed process.
Fd make_memory_file(std::size_t bytes, const char* label);

}  // namespace tutti::detail
