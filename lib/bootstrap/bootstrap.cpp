#include "lib/bootstrap/bootstrap.hpp"

#include "lib/bootstrap/interface.hpp"
#include "lib/bootstrap/signpost.hpp"
#include "lib/options/values.hpp"

namespace tutti::detail {
namespace {

/// Far more than set-up needs, yet little enough to allocate for every rank.
constexpr std::size_t kLongestListBytes = 8 << 20;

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

Rendezvous meet(const Options& options, const Identity& identity, const Log& log) {
  const Address address = rendezvous_address(options);
  const bool is_from_id = options.environment.drop_in && !identity.secret.empty();
  if (!is_from_id || options.rank != 0 || is_this_machine(address))
    return {address, identity, options.timeout, log, is_from_id && options.rank != 0};
  const ReservedAddress own{choose_interfaces(options, std::nullopt)};
  post_address(address, identity.secret, own.address, options.timeout, log);
  return {own.address, identity, options.timeout, log};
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
    : rank_(options.rank),
      size_(options.size),
      secret_(options.token),
      timeout_(options.timeout),
      log_(log),
      callers_allgather_(options.allgather) {
  // First, since a setting that was not taken may be why the ranks never meet.
  for (const std::string& warning : options.environment.warnings) log.warn("{}", warning);
  require_joinable(options);
  const Hello hello{.rank = rank_, .size = size_};
  const Identity identity{hello, secret_, options.environment.job};
  if (callers_allgather_) {
    greet_through(callers_allgather_, hello);
    require_one_token();
  } else if (rank_ < 0 || rank_ >= size_) {
    // If rank 0 is there to hear it, the others need not wait for their timeout.
    try {
      Rendezvous{rendezvous_address(options), identity, 1s, log}.local_address();
    } catch (const Error&) {
      require_compatible({}, hello);
    }
  } else if (size_ > 1) {
    rendezvous_.emplace(meet(options, identity, log));
  }
}

/// The caller's group is fixed, so nobody can be turned away from it, and a rank with another token fails them all.
void Bootstrap::require_one_token() {
  constexpr std::string_view kAdvice = "expected the same TUTTI_TOKEN on all ranks";
  // All zeros stand for no token.
  const std::vector nonces = run_on_all([&] { return secret_.empty() ? Nonce{} : fresh_nonce(); });
  for (int rank = 1; rank < size_; ++rank)
    if (const bool has = nonces[rank] != Nonce{}; has != (nonces[0] != Nonce{}))
      fail("rank {} has a token and rank {} has none; {}", has ? rank : 0, has ? 0 : rank, kAdvice);
  if (secret_.empty()) return;

  const auto purpose = [](int rank) { return fmt::format("tutti rank {}", rank); };
  const std::span facts = std::as_bytes(std::span{nonces});
  const std::vector proofs = run_on_all([&] { return secret_.prove(purpose(rank_), facts); });
  run_on_all([&] {
    for (int rank = 0; rank < size_; ++rank)
      if (!secret_.accepts(proofs[rank], purpose(rank), facts)) fail("rank {} has another token; {}", rank, kAdvice);
  });
}

void Bootstrap::require_bounded(std::span<const std::size_t> lengths, std::size_t item_bytes) {
  const std::size_t most = kLongestListBytes / item_bytes;
  for (std::size_t rank = 0; rank < lengths.size(); ++rank)
    if (lengths[rank] > most) fail("rank {} sent a list of {} items; expected at most {}", rank, lengths[rank], most);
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
