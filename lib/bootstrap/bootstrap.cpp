#include "lib/bootstrap/bootstrap.hpp"

#include "lib/options/values.hpp"

namespace tutti::detail {
namespace {

Address rendezvous_address(const Options& options) {
  if (trimmed(options.address).empty())
    fail("rank {} of {} has no address; expected Options::address, MASTER_ADDR or TUTTI_ADDRESS to name rank 0's host",
         options.rank, options.size);
  try {
    return Address::parse(options.address);
  } catch (const Error& error) {
    fail("address is {:?}; {}", options.address, error.what());
  }
}

}  // namespace

Bootstrap::Bootstrap(const Options& options, const Log& log)
    : rank_(options.rank), size_(options.size), callers_allgather_(options.allgather) {
  require_joinable(options);
  if (size_ == 1) return;
  const Hello hello{.rank = rank_, .size = size_};
  if (!callers_allgather_) {
    rendezvous_.emplace(rendezvous_address(options), hello, options.timeout, log);
    return;
  }
  const std::vector<Hello> all = gather(hello);
  for (std::size_t place = 0; place < all.size(); ++place) {
    if (all[place].magic != Hello::kMagic) fail("Options::allgather did not deliver the bytes of rank {}", place);
    require_compatible(std::span{all}.first(place), all[place]);
  }
  for (std::size_t place = 0; place < all.size(); ++place)
    if (std::cmp_not_equal(all[place].rank, place))
      fail("Options::allgather put rank {} in place {}; expected rank order", all[place].rank, place);
}

std::optional<Endpoint> Bootstrap::local_address() const {
  return rendezvous_ ? std::optional{rendezvous_->local_address()} : std::nullopt;
}

void Bootstrap::gather_bytes(std::span<const std::byte> in, std::span<std::byte> out) {
  if (rendezvous_) {
    rendezvous_->allgather(in, out);
  } else if (size_ > 1) {
    std::ranges::fill(out, std::byte{});
    callers_allgather_(in.data(), out.data(), in.size());
  }
}

}  // namespace tutti::detail
