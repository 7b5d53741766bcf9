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

void greet_through(const decltype(Options::allgather)& allgather, const Hello& hello) {
  // The caller's group may be larger than `size` says, and must not overrun the buffer before that can be seen.
  constexpr std::size_t kRoom = 1 << 14;
  std::vector<Hello> all(kRoom, Hello{.magic = 0});
  allgather(&hello, all.data(), sizeof hello);
  all.erase(std::ranges::find(all, 0, &Hello::magic), all.end());
  for (std::size_t place = 0; place < all.size(); ++place) require_compatible(std::span{all}.first(place), all[place]);
  if (std::cmp_not_equal(all.size(), hello.size))
    fail("Options::allgather joins {} ranks, but size is {}; expected the same", all.size(), hello.size);
  for (std::size_t place = 0; place < all.size(); ++place)
    if (std::cmp_not_equal(all[place].rank, place))
      fail("Options::allgather put rank {} in place {}; expected rank order", all[place].rank, place);
}

}  // namespace

Bootstrap::Bootstrap(const Options& options, const Log& log)
    : rank_(options.rank), size_(options.size), callers_allgather_(options.allgather) {
  require_joinable(options);
  const Hello hello{.rank = rank_, .size = size_};
  if (callers_allgather_) {
    greet_through(callers_allgather_, hello);
  } else if (rank_ < 0 || rank_ >= size_) {
    // If rank 0 is there to hear it, the others need not wait for their timeout.
    try {
      Rendezvous{rendezvous_address(options), hello, 1s, log}.local_address();
    } catch (const Error&) {
      require_compatible({}, hello);
    }
  } else if (size_ > 1) {
    rendezvous_.emplace(rendezvous_address(options), hello, options.timeout, log);
  }
}

std::optional<Endpoint> Bootstrap::local_address() const {
  return rendezvous_ ? std::optional{rendezvous_->local_address()} : std::nullopt;
}

void Bootstrap::gather_bytes(std::span<const std::byte> in, std::span<std::byte> out) {
  if (rendezvous_) {
    rendezvous_->allgather(in, out);
  } else if (size_ > 1) {
    callers_allgather_(in.data(), out.data(), in.size());
  }
}

}  // namespace tutti::detail
