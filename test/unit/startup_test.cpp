// All ranks succeed, or all throw the same cause.

#include <cstring>
#include <filesystem>

#include "lib/base/dial.hpp"
#include "lib/bootstrap/acceptor.hpp"
#include "lib/bootstrap/mesh.hpp"
#include "lib/network/regions.hpp"
#include "lib/options/values.hpp"
#include "lib/transport/control_region.hpp"
#include "support/script.hpp"

namespace tutti::test {
namespace {

std::string error_when(int size, const std::function<void(Options&)>& adjust) {
  return common_error(try_ranks(size, [&](Rank& rank) {
    adjust(rank.options);
    const Communicator comm{rank.options};
  }));
}

/// An engine's all-gather, for ranks that are threads.
auto allgather_through(std::vector<std::byte>& board, const Rank& rank) {
  return [&board, place = rank.index(), size = rank.options.size, &meet = rank.meet](const void* in, void* out,
                                                                                     std::size_t bytes) {
    if (place == 0) board.resize(bytes * size);
    meet();
    std::memcpy(&board[bytes * place], in, bytes);
    meet();
    std::memcpy(out, board.data(), board.size());
    meet();
  };
}

detail::Fd connect_when_up(const std::string& address) {
  const auto [host, port] = detail::Address::parse(address);
  detail::Fd socket;
  for (int tries = 0; !socket && tries < 5000; ++tries, std::this_thread::sleep_for(2ms))
    error_of([&, host = host, port = port] {
      socket = connect_to(detail::Endpoint::resolve(host, port)[0], detail::deadline_after(1s));
    });
  return socket;
}

/// Joins as a rank would, as far as rank 0 lets it, and then does no more.
detail::Fd join_as(const detail::Hello& hello, const Options& options) {
  detail::Fd socket = connect_when_up(options.address);
  send_hello(socket, hello);
  authenticate(socket, {hello, detail::Secret{options.token}}, detail::deadline_after(30s));
  return socket;
}

TEST_CASE("ranks may start in any order") {
  const int last = GENERATE(0, 1, 3);
  run_ranks(4, [&](Rank& rank) {
    if (rank.index() == last) std::this_thread::sleep_for(200ms);
    play_some(rank);
  });
}

TEST_CASE("the caller's all-gather takes the place of an address") {
  const Transport transport = GENERATE(Transport::shm, Transport::tcp);
  std::vector<std::byte> board;
  run_ranks(3, [&](Rank& rank) {
    rank.options.address.clear();
    rank.options.allgather = allgather_through(board, rank);
    rank.options.transport = transport;
    play_some(rank);
  });
}

TEST_CASE("a rank that is held up while the ranks connect is waited for, up to the timeout") {
  const auto errors_with = [](detail::Seconds timeout, detail::Seconds hold_up) {
    std::vector<std::byte> board;
    return try_ranks(2, [&](Rank& rank) {
      int calls = 0;
      rank.options.timeout = timeout;
      detail::Bootstrap bootstrap{
          rank.options, [&, all = allgather_through(board, rank)](const void* in, void* out, std::size_t bytes) {
            all(in, out, bytes);
            if (++calls == 2 && rank.index() == 1) std::this_thread::sleep_for(hold_up);
          }};
      const auto loopback = [] { return std::vector{detail::Interface::alone(detail::Endpoint::loopback())}; };
      const int peer = 1 - rank.index();
      expect(static_cast<bool>(connect_mesh(bootstrap, detail::only(peer), loopback)[peer]), "it has a socket");
    });
  };
  const CapturedLog log;
  CHECK(common_error(errors_with(60s, 11s)) == "");
  CHECK_THAT(log.text(), says("still waiting for the ranks to connect: no connection arrived from rank 1"));
  CHECK_THAT(common_error(errors_with(1s, 4s)), says("no connection arrived from rank 1"));
}

TEST_CASE("a caller's all-gather that disagrees with the ranks is refused") {
  const auto [ranks, words] = GENERATE(table<std::array<int, 3>, std::string>(
      {{{0, 1, 1}, "rank 1 is used twice"}, {{0, 2, 1}, "put rank 2 in place 1; expected rank order"}}));
  const std::array claimed = ranks;
  std::vector<std::byte> board;
  const auto errors = try_ranks(3, [&](Rank& rank) {
    rank.options.allgather = allgather_through(board, rank);
    rank.options.rank = claimed[rank.index()];
    const Communicator comm{rank.options};
  });
  CHECK_THAT(common_error(errors), says(words));
}

TEST_CASE("a caller's all-gather over another number of ranks is refused") {
  std::vector<std::byte> board;
  const auto errors =
      try_ranks(8, [&](Rank& rank) { Communicator{{.allgather = allgather_through(board, rank)}}.check(); });
  CHECK_THAT(common_error(errors), says("rank 0 is used twice"));

  const auto alone = [](const void* in, void* out, std::size_t bytes) { std::memcpy(out, in, bytes); };
  CHECK_THROWS_WITH(Communicator({.size = 2, .allgather = alone}), says("joins 1 ranks, but size is 2"));
}

TEST_CASE("a rank that died while others were still to join may start again") {
  run_ranks(3, [](Rank& rank) {
    if (rank.index() == 1) {
      const detail::Fd first_life = join_as({.rank = 1, .size = 3}, rank.options);
      expect(wait_readable(first_life, detail::deadline_after(30s)), "rank 0 has answered");
    }
    if (rank.index() == 2) std::this_thread::sleep_for(1s);
    play_some(rank);
  });
}

TEST_CASE("one rank's bad option is every rank's error") {
  const auto when_rank_2 = [](const std::function<void(Options&)>& adjust) {
    return error_when(3, [&](Options& options) {
      if (options.rank == 2) adjust(options);
    });
  };
  CHECK(when_rank_2([](Options& o) { o.rank = 1; }) == "rank 1 is used twice; expected each of 0 to 2 once");
  CHECK(when_rank_2([](Options& o) { o.rank = 0; }) == "rank 0 is used twice; expected each of 0 to 2 once");
  CHECK(when_rank_2([](Options& o) { o.size = 4; }) ==
        "rank 2 has size 4 and rank 0 has size 3; expected the same size");
  CHECK(when_rank_2([](Options& o) { o.rank = 3; }) == "rank is 3; expected 0 to 2, since size is 3");
  const std::string no_hip = when_rank_2([](Options& o) { o.device = Device::hip(99); });
  const std::string no_cuda = when_rank_2([](Options& o) { o.device = Device::cuda(99); });
  CHECK_THAT(no_hip, says("hip:99"));
  CHECK_THAT(no_cuda, says("cuda:99"));
  // No build has both.
  CHECK_THAT(no_hip + no_cuda, says("rank 2: device hip:99 is unknown") || says("rank 2: device cuda:99 is unknown"));
  CHECK_THAT(when_rank_2([](Options& o) { o.hca = "nosuch"; }), says("rank 2: RDMA device \"nosuch\" is unknown"));
  CHECK_THAT(when_rank_2([](Options& o) { o.hca = "a:b"; }), says("rank 2: hca is \"a:b\"; expected"));
  CHECK_THAT(when_rank_2([](Options& o) { o.blocks = 17; }), says("rank 2: blocks is 17; expected 1 to 16"));
  CHECK_THAT(when_rank_2([](Options& o) { o.blocks = 2; }), says("rank 2 has blocks 2 and rank 0 has 0"));
  CHECK_THAT(when_rank_2([](Options& o) { o.transport = Transport::tcp; }),
             says("rank 2 has transport tcp and rank 0 has auto"));
  CHECK_THAT(when_rank_2([](Options& o) { o.algorithm = Algorithm::one_shot; }), says("rank 2 has algorithm one-shot"));
}

TEST_CASE("a named transport or interface is used, or set-up fails") {
  CHECK_THAT(error_when(2, [](Options& o) { o.transport = Transport::tcp, o.socket_ifname = "nosuch"; }),
             says("rank 0: socket_ifname \"nosuch\" selects no running interface; this machine has lo"));
  const CapturedLog log;
  run_ranks(2, [](Rank& rank) {
    rank.options.log = LogLevel::info;
    play_some(rank);
    rank.options.transport = Transport::tcp, rank.options.socket_ifname = "=lo";
    play_some(rank);
  });
  CHECK_THAT(log.text(), says("tutti[0]: rank 1: shared memory"));
  CHECK_THAT(log.text(), says("tutti[1]: rank 0: TCP from 127.0.0.1"));
}

TEST_CASE("options that leave a rank no way to join are refused at once") {
  CHECK_THROWS_WITH(Communicator({.rank = 2, .size = 2}), "rank is 2; expected 0 to 1, since size is 2");
  CHECK_THROWS_WITH(Communicator({.rank = -1, .size = 2}), says("rank is -1"));
  CHECK_THROWS_WITH(Communicator({.size = 17}), "size is 17; expected 1 to 16 ranks");
  CHECK_THROWS_WITH(Communicator({.size = 0}), says("size is 0"));
  CHECK_THROWS_WITH(Communicator({.timeout = -1s}), says("timeout is -1 s"));
  CHECK_THROWS_WITH(Communicator({.size = 2}), says("rank 0 of 2 has no address"));
  CHECK_THROWS_WITH(Communicator({.size = 2, .address = "localhost"}),
                    says("address is \"localhost\"; expected host:port"));

  const detail::Fd taken = detail::listen_on(detail::Endpoint::loopback());
  const std::string address = detail::Endpoint::local_end(taken).text();
  CHECK_THROWS_WITH(Communicator({.size = 2, .address = address}), says("cannot listen on " + address));
}

TEST_CASE("a rank that never comes is named") {
  const auto errors = try_ranks(2, [](Rank& rank) {
    rank.options.size = 4, rank.options.timeout = 2s;
    const Communicator comm{rank.options};
  });
  CHECK_THAT(common_error(errors), says("ranks 2, 3 did not join at 127.0.0.1:"));

  const harness::ReservedPort port;
  CHECK_THROWS_WITH(Communicator({.rank = 1, .size = 2, .address = port.address(), .timeout = 50ms}),
                    says("rank 1 did not find rank 0 at " + port.address()));
}

TEST_CASE("another wire version is refused, and a rank that vanishes is named") {
  const auto [version, words] =
      GENERATE(table<std::uint32_t, std::string>({{77, "rank 2 runs tutti 9.9 (wire version 77) and rank 0 runs"},
                                                  {detail::kWireVersion, "lost rank 2 during set-up"}}));
  const detail::Hello hello{.wire_version = version, .rank = 2, .size = 3, .release = detail::FixedText<20>{"9.9"}};
  auto errors = try_ranks(3, [&](Rank& rank) {
    if (rank.index() != 2) Communicator{rank.options}.check();
    join_as(hello, rank.options);
  });
  errors.pop_back();
  CHECK_THAT(common_error(errors), says(words));
}

TEST_CASE("closing, moving and failing leave no thread or descriptor") {
  const auto count = [](const char* folder) { return std::distance(std::filesystem::directory_iterator{folder}, {}); };
  const auto exercise = [] {
    run_ranks(3, [](Rank& rank) {
      Communicator first{rank.options};
      rank.options.transport = Transport::tcp;
      Communicator second{rank.options};
      second = std::move(first);
      play(rank, random_script(4, rank, 3, 99), second);
    });
    CHECK_THAT(error_when(2, [](Options& o) { o.transport = Transport::tcp, o.socket_ifname = "nosuch"; }),
               says("nosuch"));
  };
  exercise();  // libraries and sanitizers set themselves up once
  const auto descriptors = count("/proc/self/fd");
  const auto threads = count("/proc/self/task");
  exercise();
  CHECK(count("/proc/self/fd") == descriptors);
  // A joined thread may stay listed for a moment.
  for (int tries = 0; count("/proc/self/task") > threads && tries < 1000; ++tries) std::this_thread::sleep_for(5ms);
  CHECK(count("/proc/self/task") <= threads);
}

TEST_CASE("the host platform refuses a stream") {
  float value = 1;
  auto* const stream = reinterpret_cast<CUstream_st*>(&value);
  CHECK_THROWS_WITH(Communicator{Options{}}.allreduce(&value, &value, 1, stream), says("on the host platform"));
}

}  // namespace
}  // namespace tutti::test
