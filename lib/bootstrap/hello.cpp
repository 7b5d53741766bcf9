#include "lib/bootstrap/hello.hpp"

#include "lib/system/error.hpp"

namespace tutti::detail {

void require_compatible(std::span<const Hello> before, const Hello& newcomer) {
  for (const Hello& other : before) {
    if (newcomer.wire_version != other.wire_version)
      fail(
          "rank {} runs tutti {} (wire version {}) and rank {} runs {} (wire version {}); expected the same wire "
          "version",
          newcomer.rank, newcomer.release.view(), newcomer.wire_version, other.rank, other.release.view(),
          other.wire_version);
    if (newcomer.size != other.size)
      fail("rank {} has size {} and rank {} has size {}; expected the same size", newcomer.rank, newcomer.size,
           other.rank, other.size);
    if (newcomer.rank == other.rank)
      fail("rank {} is used twice; expected each of 0 to {} once", newcomer.rank, newcomer.size - 1);
  }
  if (newcomer.rank < 0 || newcomer.rank >= newcomer.size)
    fail("rank is {}; expected 0 to {}, since size is {}", newcomer.rank, newcomer.size - 1, newcomer.size);
}

}  // namespace tutti::detail
