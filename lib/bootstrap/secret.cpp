#include "lib/bootstrap/secret.hpp"

#include <sodium.h>
#include <unistd.h>

#include "lib/system/error.hpp"

namespace tutti::detail {
namespace {

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

Nonce fresh_nonce() {
  Nonce nonce{};
  or_fail(getentropy(nonce.data(), nonce.size()), "get random bytes");
  return nonce;
}

Proof Secret::prove(std::string_view purpose, std::span<const std::byte> facts) const {
  static const bool ready = sodium_init() >= 0;
  if (!ready) fail("libsodium cannot start");
  const std::string message = std::string{purpose}.append(1, '\0').append(as_text(facts));
  crypto_auth_hmacsha256_state state{};
  crypto_auth_hmacsha256_init(&state, reinterpret_cast<const unsigned char*>(key_.data()), key_.size());
  crypto_auth_hmacsha256_update(&state, reinterpret_cast<const unsigned char*>(message.data()), message.size());
  Proof proof{};
  static_assert(sizeof proof == crypto_auth_hmacsha256_BYTES);
  crypto_auth_hmacsha256_final(&state, reinterpret_cast<unsigned char*>(proof.data()));
  return proof;
}

bool Secret::accepts(const Proof& proof, std::string_view purpose, std::span<const std::byte> facts) const {
  return sodium_memcmp(proof.data(), prove(purpose, facts).data(), proof.size()) == 0;
}

Secret Secret::with(const Nonce& nonce) const { return Secret{std::string{as_text(prove("tutti key", nonce))}}; }

}  // namespace tutti::detail
