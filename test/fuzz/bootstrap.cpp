// Any bytes during set-up: from a caller, from whoever answers a call, and from the engine's all-gather.

#include "lib/bootstrap/bootstrap.hpp"
#include "lib/base/dial.hpp"

#include "test/fuzz/fuzz.hpp"

namespace tutti::detail {
namespace {

/// Two joined sockets. Reading the first gives the rest of the input, and then the end of the stream.
std::array<Fd, 2> socket_saying(Input& input) {
  std::array ends = socket_pair();
  write_all(ends[1], input.bytes(), Clock::now());
  shutdown(ends[1].get(), SHUT_WR);
  return ends;
}

/// Answers the challenge with any claim, and with the proof of it that needs no token.
void claim(const Fd& caller, const Hello& hello, Input& input) {
  struct {
    Hello hello;
    Nonce challenge{};
    std::array<std::byte, 296> claim{};
  } facts{hello};
  hear(caller, facts.challenge, Clock::now());
  facts.claim = input.take<decltype(facts.claim)>();
  write_all(caller, facts.claim, Clock::now());
  write_all(caller, Secret{""}.prove("tutti caller", bytes_of(facts)), Clock::now());
}

void fuzz_acceptor(Input& input) {
  const Identity own{{.size = 4}, Secret{input.below(2) ? "token" : ""}, "job"};
  Acceptor acceptor{Endpoint::any_unix(), own};
  const Fd caller = connect_to(acceptor.address(), Clock::now());
  const auto step = [&] {
    const Acceptor::AcceptedPeer peer = acceptor.admit(Clock::now());
    if (!peer.socket) return;
    require(own.secret.empty(), "nobody gets in without the token");
    require_compatible({&own.hello, 1}, peer.hello);
    require(peer.hello.rank > 0 && peer.hello.rank < own.hello.size, "a rank that has joined is in range");
  };
  step();
  // The fuzzer would not come to a true Hello or proof by itself.
  if (const int help = input.below(4)) {
    const Hello hello{.rank = input.take<std::int8_t>(), .size = own.hello.size + input.below(2)};
    send_hello(caller, hello);
    step();
    if (help > 1) claim(caller, hello, input);
  }
  write_all(caller, input.bytes(), Clock::now());
  step(), step();
}

void fuzz_caller(Input& input) {
  authenticate(socket_saying(input)[0], {{.rank = 1, .size = 2}, Secret{"token"}}, Clock::now());
  require(false, "no acceptor is believed without the token");
}

void fuzz_frames(Input& input) {
  std::vector<std::byte> out(input.below(64));
  for (const std::array ends = socket_saying(input);;) hear(ends[0], out, Clock::now());
}

/// Rank 1 says what rank 0 does, but for the bytes that the input changes.
void fuzz_allgather(Input& input) {
  Options options{.size = 2, .token = input.below(2) ? "token" : ""};
  options.allgather = [&, first = true](const void* in, void* out, std::size_t bytes) mutable {
    const std::span theirs{static_cast<std::byte*>(out) + bytes, bytes};
    std::memcpy(out, in, bytes);
    std::memcpy(theirs.data(), in, bytes);
    if (std::exchange(first, false)) theirs[offsetof(Hello, rank)] = std::byte{1};
    for (int changes = input.below(4); changes > 0; --changes) {
      const std::size_t from_end = input.take<std::uint16_t>() % bytes;
      theirs[bytes - 1 - from_end] = input.take<std::byte>();
    }
  };
  Bootstrap{options, Log{0, LogLevel::off}}.run_on_all_lists([] { return std::vector<std::array<char, 1024>>(2); });
}

}  // namespace

void fuzz(Input& input) {
  constexpr std::array kParts{fuzz_acceptor, fuzz_caller, fuzz_frames, fuzz_allgather};
  kParts[input.below(kParts.size())](input);
}

}  // namespace tutti::detail
