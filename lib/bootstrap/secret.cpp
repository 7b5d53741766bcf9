#include "lib/bootstrap/secret.hpp"

#define OPENSSL_API_COMPAT 0x10101000L
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <unistd.h>

#include "lib/base/error.hpp"

namespace tutti::detail {
namespace {

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// By the calls that need no provider. OpenSSL's others would link in 4 MiB, and read the machine's configuration.
Proof sha256(std::string_view text) {
  Proof digest{};
  static_assert(sizeof digest == SHA256_DIGEST_LENGTH);
  SHA256_CTX state{};
  SHA256_Init(&state);
  SHA256_Update(&state, text.data(), text.size());
  SHA256_Final(reinterpret_cast<unsigned char*>(digest.data()), &state);
  return digest;
}

/// RFC 2104.
Proof hmac(const std::string& key, std::string_view message) {
  const auto padded = [&](char pad) {
    std::string block = key.size() > SHA256_CBLOCK ? std::string{as_text(sha256(key))} : key;
    block.resize(SHA256_CBLOCK);
    for (char& each : block) each = static_cast<char>(each ^ pad);
    return block;
  };
  return sha256(padded(0x5c).append(as_text(sha256(padded(0x36).append(message)))));
}

}  // namespace

Nonce fresh_nonce() {
  Nonce nonce{};
  or_fail(getentropy(nonce.data(), nonce.size()), "get random bytes");
  return nonce;
}

Proof Secret::prove(std::string_view purpose, std::span<const std::byte> facts) const {
  return hmac(key_, std::string{purpose}.append(1, '\0').append(as_text(facts)));
}

bool Secret::accepts(const Proof& proof, std::string_view purpose, std::span<const std::byte> facts) const {
  return CRYPTO_memcmp(proof.data(), prove(purpose, facts).data(), proof.size()) == 0;
}

Secret Secret::with(const Nonce& nonce) const { return Secret{std::string{as_text(prove("tutti key", nonce))}}; }

}  // namespace tutti::detail
