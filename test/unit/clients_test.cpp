// Whoever else connects during set-up is dropped, and the job carries on.

#include <poll.h>

#include <cstring>

#include "lib/base/dial.hpp"
#include "lib/bootstrap/acceptor.hpp"
#include "lib/bootstrap/frame.hpp"
#include "lib/options/values.hpp"
#include "support/script.hpp"
#include "support/variables.hpp"

namespace tutti::test {
namespace {

using detail::bytes_of;
using detail::Endpoint;
using detail::Fd;
using detail::Frame;
using detail::Hello;
using detail::Secret;
using detail::text_bytes;

constexpr const char* kToken = "correct horse battery staple";

detail::Time soon() { return detail::deadline_after(30s); }

std::string error_joining(const Options& options) {
  return error_of([&] { Communicator{options}.check(); });
}

Endpoint endpoint_of(const std::string& address) {
  const auto [host, port] = detail::Address::parse(address);
  return Endpoint::resolve(host, port)[0];
}

Fd call(const Endpoint& acceptor) {
  Fd socket;
  for (const auto deadline = soon(); !error_of([&] { socket = connect_to(acceptor, deadline); }).empty();) {
    expect(detail::Clock::now() < deadline, "somebody listens at " + acceptor.text());
    std::this_thread::sleep_for(2ms);
  }
  return socket;
}

std::string receive(const Fd& socket, std::size_t bytes) {
  std::string text(bytes, '\0');
  read_all(socket, std::as_writable_bytes(std::span{text}), soon());
  return text;
}

struct Listener {
  Endpoint address() const { return Endpoint::local_end(socket); }
  Fd accept() const {
    wait_readable(socket, soon());
    return Fd{accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
  }

  Fd socket = detail::listen_on(Endpoint::loopback());
};

/// Joins two sockets until both have closed, and adds what each says to `said`.
void pump(const std::array<Fd, 2>& ends, std::array<std::string, 2>& said) {
  std::array<pollfd, 2> ready{{{ends[0].get(), POLLIN, 0}, {ends[1].get(), POLLIN, 0}}};
  std::array<char, 4096> buffer{};
  while (poll(ready.data(), ready.size(), 60'000) > 0) {
    const int from = ready[0].revents ? 0 : 1;
    const ssize_t got = recv(ends[from].get(), buffer.data(), buffer.size(), 0);
    if (got <= 0) {
      // The other end may have more to say.
      shutdown(ends[1 - from].get(), SHUT_WR);
      ready[from].fd = -1;
      if (ready[1 - from].fd < 0) return;
      continue;
    }
    const std::string_view bytes{buffer.data(), static_cast<std::size_t>(got)};
    said[from] += bytes;
    write_all(ends[1 - from], text_bytes(bytes), soon());
  }
}

/// Passes on one connection, and records it.
class Tap {
 public:
  Endpoint lead_to(const Endpoint& acceptor) {
    thread_ = std::jthread{[this, acceptor] { error_of([&] { pump({listener_.accept(), call(acceptor)}, said_); }); }};
    return listener_.address();
  }
  /// What the caller and the acceptor said, once both have closed.
  std::array<std::string, 2> record() {
    if (thread_.joinable()) thread_.join();
    return said_;
  }

 private:
  Listener listener_;
  std::array<std::string, 2> said_;
  std::jthread thread_;
};

/// An engine's all-gather for threads, which lets a test see and change what each rank gets.
class Engine {
 public:
  using Watcher = std::function<void(std::span<char> gathered)>;

  void serve(Rank& rank, const Watcher& watcher = {}) {
    rank.options.transport = Transport::tcp;
    rank.options.allgather = [this, &rank, watcher](const void* in, void* out, std::size_t bytes) {
      if (rank.index() == 0) board_.resize(bytes * rank.options.size);
      rank.meet();
      std::memcpy(&board_[bytes * rank.index()], in, bytes);
      rank.meet();
      if (rank.index() == 0) record_ += board_;
      std::memcpy(out, board_.data(), board_.size());
      if (watcher) watcher({static_cast<char*>(out), board_.size()});
      rank.meet();
    };
  }
  const std::string& record() const { return record_; }

 private:
  std::string board_, record_;
};

struct ListenInfo {
  Endpoint address;
  detail::Nonce nonce{};
};

/// Gives `action` rank 0's ListenInfo for the TCP mesh as it passes, known by its loopback address.
Engine::Watcher on_listen_info(const std::function<void(ListenInfo&)>& action) {
  return [action](std::span<char> gathered) {
    const Endpoint loopback = Endpoint::loopback();
    for (; gathered.size() >= sizeof(ListenInfo); gathered = gathered.subspan(1)) {
      ListenInfo listener;
      std::memcpy(&listener, gathered.data(), sizeof listener);
      if (std::memcmp(listener.address.with_port(0).address(), loopback.address(), loopback.length()) != 0) continue;
      action(listener);
      std::memcpy(gathered.data(), &listener, sizeof listener);
      return;
    }
  };
}

/// Calls `acceptor` in every wrong way, and more often than it has room for. Returns the sockets that stay open.
std::vector<Fd> pester(const Endpoint& acceptor) {
  std::vector<Fd> crowd;
  const auto say = [&](std::span<const std::byte> bytes) {
    write_all(crowd.emplace_back(call(acceptor)), bytes, soon());
  };
  const Hello hello{.rank = 1, .size = 2};
  call(acceptor);
  const linger reset{1, 0};
  setsockopt(call(acceptor).get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  for (int i = 0; i < 80; ++i) say({}), say(bytes_of(hello));
  say(text_bytes("GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n"));
  say(bytes_of(hello).first(sizeof hello - 1));
  say(bytes_of(std::pair{Frame{Frame::Kind::data, ~0U}, std::array<char, 4096>{}}));
  say(bytes_of(std::pair{hello, std::array<char, 4096>{}}));
  say(bytes_of(Hello{.wire_version = 77, .rank = -1, .size = 1 << 30}));
  return crowd;
}

TEST_CASE("scans, silence, junk and crowds do not hold up the rendezvous", "[clients]") {
  const std::string token = GENERATE("", kToken);
  run_ranks(2, [&](Rank& rank) {
    rank.options.token = token;
    const std::vector crowd = rank.index() == 1 ? pester(endpoint_of(rank.options.address)) : std::vector<Fd>{};
    play_some(rank);
  });
}

TEST_CASE("nor do they hold up the mesh, whether ahead of the real peer or behind it", "[clients]") {
  const std::string token = GENERATE("", kToken);
  Engine engine;
  std::optional<Endpoint> acceptor;
  std::vector<std::vector<Fd>> crowds;
  const Engine::Watcher find_acceptor =
      on_listen_info([&](const ListenInfo& listener) { acceptor = listener.address; });
  run_ranks(2, [&](Rank& rank) {
    rank.options.token = token;
    // The round after the ListenInfos ends when the real peer has called, and before the acceptor is opened.
    engine.serve(rank, [&](std::span<char> gathered) {
      if (rank.index() != 0) return;
      find_acceptor(gathered);
      if (acceptor && crowds.size() < 2) crowds.push_back(pester(*acceptor));
    });
    play_some(rank);
  });
  CHECK(crowds.size() == 2);
}

TEST_CASE("a rank of another job fails alone, and the job waits for its own", "[clients]") {
  struct Pass {
    std::string token, job;
  };
  const auto row = GENERATE(
      table<Pass, Pass, std::string>({{{kToken, ""}, {"guess", ""}, "it has another token"},
                                      {{kToken, "job a"}, {"", "job a"}, "it has no token and the job has one"},
                                      {{"", ""}, {kToken, ""}, "it has a token and the job has none"},
                                      {{"", "job a"}, {"", "job\nb"}, "it belongs to job?b, not to job a"}}));
  const auto with = [](Options options, const Pass& pass) {
    options.token = pass.token, options.environment.job = pass.job;
    return options;
  };
  const CapturedLog log;
  std::array<std::string, 3> errors;
  run_ranks(2, [&](Rank& rank) {
    if (rank.index() == 1) {
      Options outsider = with(rank.options, std::get<1>(row));
      errors[0] = error_joining(outsider);
      outsider.size = 5;
      errors[1] = error_joining(outsider);
      outsider.rank = 0;
      errors[2] = error_joining(outsider);
    }
    rank.options = with(rank.options, std::get<0>(row));
    play_some(rank);
  });
  CHECK_THAT(errors[0], says("rank 0 turned away rank 1 from 127.0.0.1: " + std::get<2>(row)));
  CHECK(errors[1] == errors[0]);
  CHECK_THAT(errors[2], says("rank 0 cannot listen on"));
  CHECK_THAT(log.text(), says(errors[0]));
  CHECK_THAT(log.text(), !says(kToken));
}

TEST_CASE("a token outranks the job's name, and no name matches any", "[clients]") {
  run_ranks(2, [](Rank& rank) {
    rank.options.token = "", rank.options.environment.job = rank.index() == 0 ? "job a" : "";
    play_some(rank);
    rank.options.token = kToken, rank.options.environment.job = rank.index() == 0 ? "job a" : "job b";
    play_some(rank);
  });
}

TEST_CASE("a timeout says who was turned away", "[clients]") {
  std::string refusal;
  const auto errors = try_ranks(2, [&](Rank& rank) {
    rank.options.token = kToken, rank.options.timeout = 2s;
    if (rank.index() == 0) Communicator{rank.options}.check();
    const Fd old = call(endpoint_of(rank.options.address));
    send_hello(old, Hello{.wire_version = 1, .rank = 1, .size = 2});
    refusal = error_of([&] { hear(old, {}, soon()); });
  });
  CHECK_THAT(refusal, says("(wire version 1) and rank 0 runs"));
  CHECK_THAT(errors[0], says("rank 1 did not join at") && says("Meanwhile " + refusal));
}

TEST_CASE("with a token, a mistake within the job still fails every rank", "[clients]") {
  const auto when_rank_2_is = [](int index, int size) {
    return common_error(try_ranks(3, [&](Rank& rank) {
      if (rank.index() == 2) rank.options.rank = index, rank.options.size = size;
      rank.options.token = kToken;
      const Communicator comm{rank.options};
    }));
  };
  CHECK_THAT(when_rank_2_is(1, 3), says("rank 1 is used twice"));
  CHECK_THAT(when_rank_2_is(2, 4), says("rank 2 has size 4 and rank 0 has size 3"));
}

TEST_CASE("in the caller's all-gather, another token fails every rank", "[clients]") {
  const auto when_rank_2_has = [](const std::string& token) {
    Engine engine;
    return common_error(try_ranks(3, [&](Rank& rank) {
      rank.options.token = rank.index() == 2 ? token : kToken;
      engine.serve(rank);
      const Communicator comm{rank.options};
    }));
  };
  CHECK(when_rank_2_has(kToken) == "");
  CHECK_THAT(when_rank_2_has("guess"), says("rank 2 has another token"));
  CHECK_THAT(when_rank_2_has(""), says("rank 0 has a token and rank 2 has none"));
}

TEST_CASE("the token never crosses the wire, and what does cannot be used again", "[clients]") {
  Tap rendezvous;
  run_ranks(2, [&](Rank& rank) {
    rank.options.token = kToken, rank.options.transport = Transport::tcp;
    if (rank.index() == 1) rank.options.address = rendezvous.lead_to(endpoint_of(rank.options.address)).text();
    play_some(rank);
  });
  Tap mesh;
  Engine engine;
  const auto divert = on_listen_info([&](ListenInfo& listener) { listener.address = mesh.lead_to(listener.address); });
  run_ranks(2, [&](Rank& rank) {
    rank.options.token = kToken;
    engine.serve(rank, rank.index() == 1 ? divert : nullptr);
    play_some(rank);
  });
  const std::array said = rendezvous.record();
  for (const std::string& record : {said[0], said[1], mesh.record()[0], mesh.record()[1], engine.record()}) {
    CHECK(record.size() > 400);
    for (std::string_view rest = kToken; rest.size() >= 8; rest.remove_prefix(1))
      CHECK(record.find(rest.substr(0, 8)) == std::string::npos);
  }

  std::string refusal;
  run_ranks(2, [&](Rank& rank) {
    rank.options.token = kToken;
    if (rank.index() == 1) {
      const Fd again = call(endpoint_of(rank.options.address));
      write_all(again, text_bytes(said[0]).first(1024), soon());
      detail::Nonce challenge{};
      hear(again, challenge, soon());
      refusal = error_of([&] { hear(again, challenge, soon()); });
    }
    play_some(rank);
  });
  CHECK_THAT(refusal, says("it has another token"));

  const Listener impostor;
  const std::jthread answer{[&] {
    error_of([&] {
      const Fd caller = impostor.accept();
      write_all(caller, text_bytes(said[1]).first(1024), soon());
      receive(caller, 1 << 20);
    });
  }};
  CHECK_THAT(error_joining({.rank = 1, .size = 2, .address = impostor.address().text(), .token = kToken}),
             says("does not know this job's token"));
}

TEST_CASE("seeing where the mesh listens is not enough to join it", "[clients]") {
  Engine engine;
  std::string refusal;
  std::jthread outsider;
  const auto overhear = on_listen_info([&](ListenInfo& listener) {
    // The real peer gets through only after the outsider has had its answer.
    Listener middleman;
    const ListenInfo seen = std::exchange(listener, {middleman.address(), listener.nonce});
    outsider = std::jthread{[&refusal, seen, middleman = std::move(middleman)] {
      const detail::Identity identity{{.rank = 1, .size = 2}, Secret{""}.with(seen.nonce)};
      const Fd socket = call(seen.address);
      send_hello(socket, identity.hello);
      refusal = error_of([&] { authenticate(socket, identity, soon()); });
      std::array<std::string, 2> said;
      error_of([&] { pump({middleman.accept(), call(seen.address)}, said); });
    }};
  });
  run_ranks(2, [&](Rank& rank) {
    rank.options.token = kToken;
    engine.serve(rank, rank.index() == 1 ? overhear : nullptr);
    play_some(rank);
  });
  outsider = {};
  CHECK_THAT(refusal, says("it has another token"));
}

TEST_CASE("a rank calls again if it is dropped, and believes no oversized frame", "[clients]") {
  const Frame frame =
      GENERATE(Frame{Frame::Kind::data, ~0U}, Frame{Frame::Kind::failure, ~0U}, Frame{Frame::Kind{9}, 0});
  const Listener other;
  const std::jthread answer{[&] {
    error_of([&] {
      other.accept();
      const Fd caller = other.accept();
      write_all(caller, bytes_of(frame), soon());
      receive(caller, 1 << 20);
    });
  }};
  CHECK_THAT(error_joining({.rank = 1, .size = 2, .address = other.address().text(), .timeout = 30s}),
             says("what answers there is not tutti"));
}

TEST_CASE("a proof is HMAC-SHA-256 of the purpose and the facts", "[clients]") {
  // printf 'purpose\0facts' | openssl dgst -sha256 -hmac key
  const detail::Proof proof = Secret{"key"}.prove("purpose", text_bytes("facts"));
  CHECK(std::ranges::equal(std::span{proof}.first(8), text_bytes("\xe3\x4f\xcc\x59\xfa\x67\xbf\x5d")));
  // The same with a key that is longer than a block.
  const detail::Proof of_long_key = Secret{std::string(65, 'k')}.prove("purpose", text_bytes("facts"));
  CHECK(std::ranges::equal(std::span{of_long_key}.first(8), text_bytes("\xd0\x0c\x46\x46\x2e\x06\xa5\xdf")));
}

TEST_CASE("the token and the job's name come from the environment", "[clients]") {
  const Options options = options_from({{"TUTTI_TOKEN", " \"se;cret;\"\r"}});
  CHECK(options.token == "se;cret;");
  CHECK(options.environment.variables.empty());

  const auto job = [](Variables variables) {
    variables.insert({{"TORCHELASTIC_RUN_ID", "abc"},
                      {"PMIX_NAMESPACE", "prterun@1"},
                      {"SLURM_JOB_ID", "7"},
                      {"SLURM_STEP_ID", "2"}});
    return options_from(variables).environment.job;
  };
  CHECK(job({{"RANK", "0"}, {"WORLD_SIZE", "2"}}) == "torchrun job abc");
  CHECK(job({{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"TORCHELASTIC_RUN_ID", "none"}}) == "");
  CHECK(job({{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "2"}}) == "Open MPI job prterun@1");
  CHECK(job({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "2"}}) == "Slurm job 7.2");
  CHECK(job({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "2"}, {"SLURM_HET_SIZE", "2"}}) == "");
  CHECK(job({{"TUTTI_RANK", "0"}, {"TUTTI_SIZE", "2"}}) == "");
  CHECK(job({}) == "");
}

}  // namespace
}  // namespace tutti::test
