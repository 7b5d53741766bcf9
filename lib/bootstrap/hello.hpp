#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "lib/base/text.hpp"

namespace tutti::detail {

/// Covers all that ranks must have in common: set-up messages, the region's layout, routes, and how calls are cut.
inline constexpr std::uint32_t kWireVersion = 15;

/// The first thing a rank says. Its layout never changes, so that any two versions can refuse each other clearly.
struct Hello {
  static constexpr std::uint64_t kMagic = 0x0a'21'69'74'74'75'74'00;  // "\0tutti!\n"

  std::uint64_t magic = kMagic;
  std::uint32_t wire_version = kWireVersion;
  std::int32_t rank = 0;
  std::int32_t size = 0;
  FixedText<20> release{TUTTI_VERSION};
};
static_assert(sizeof(Hello) == 40);

/// Says how the two differ in wire version. Empty if they do not.
std::string version_clash(const Hello& other, const Hello& newcomer);

/// Throws Error if `newcomer` cannot be in one communicator with those who came `before`.
void require_compatible(std::span<const Hello> before, const Hello& newcomer);

}  // namespace tutti::detail
