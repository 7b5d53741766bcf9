// Calls that are refused for their arguments, by all ranks or by some.

#include <sys/mman.h>

#include "lib/base/mapping.hpp"
#include "support/buffer.hpp"
#include "support/script.hpp"

namespace tutti::test {
namespace {

TEST_CASE("a call that all ranks refuse writes nothing and harms nothing", "[failure]") {
  run_ranks(2, [](Rank& rank) {
    Communicator comm{rank.options};
    const std::span memory = rank.engine.allocate(4096);
    std::vector<std::byte> bytes(4096, std::byte{7});
    rank.engine.copy(memory.data(), bytes);
    auto* const p = reinterpret_cast<float*>(memory.data());
    const Stream stream = rank.engine.stream();
    const auto refused = [&](const std::string& words, const std::function<void()>& call) {
      const std::string error = error_of(call);
      expect(error.find(words) != std::string::npos, fmt::format("{:?} says {:?}", error, words));
    };
    const int me = rank.index();
    refused("allreduce of 8 f32 got a null `in`", [&] { comm.allreduce<float>(nullptr, p, 8, stream); });
    refused("allgather of 8 f32 got a null `out`", [&] { comm.allgather<float>(p, nullptr, 8, stream); });
    refused("overlap; expected separate buffers, or in == out", [&] { comm.allreduce(p, p + 7, 8, stream); });
    refused("overlap", [&] { comm.allreduce(p + 7, p, 8, stream); });
    refused("in == out + rank * count", [&] { comm.allgather(p + (me == 0 ? 8 : 0), p, 8, stream); });
    refused("overlap", [&] { comm.allgather_last_dim(p, p, 2, 8, stream); });
    refused("4611686018427387904 f32 overflows", [&] { comm.allreduce(p, p, std::size_t{1} << 62, stream); });
    refused("18446744073709551615 f32 overflows", [&] { comm.allgather(p, p, ~std::size_t{0}, stream); });
    refused("overflows", [&] { comm.allgather_last_dim(p, p + 99, 1ULL << 32, 1ULL << 32, stream); });
    using Counts = std::vector<std::size_t>;
    refused("allgatherv got 3 counts; expected 2", [&] { comm.allgatherv(p, p, Counts{1, 1, 1}, stream); });
    refused("allgatherv got 0 counts", [&] { comm.allgatherv(p, p, {}, stream); });
    refused("1 + 18446744073709551615 f32 overflows", [&] { comm.allgatherv(p, p, Counts{1, SIZE_MAX}, stream); });
    refused("in == out + the counts of lower ranks", [&] { comm.allgatherv(p + 9, p, Counts{2, 8}, stream); });
    refused("out == in + rank * count", [&] { comm.reduce_scatter(p, p + 15, 8, Op::sum, stream); });
    refused("or in == out", [&] { comm.alltoall(p, p + 15, 8, stream); });
    refused("got a null `out`", [&] { comm.reduce(p, nullptr, 8, Op::sum, me, stream); });
    refused("got a null `in`", [&] { comm.broadcast(nullptr, p, 8, me, stream); });
    refused("root is 2; expected a rank from 0 to 1", [&] { comm.broadcast(p, p, 8, 2, stream); });
    refused("root is -1", [&] { comm.reduce(p, p, 8, Op::sum, -1, stream); });
    refused("dtype is 99; expected one of i8", [&] { comm.allreduce(p, p, 8, DType{99}, stream); });
    refused("op is 5; expected one of sum", [&] { comm.allreduce(p, p, 8, Op{5}, stream); });
    rank.engine.copy(bytes.data(), memory);
    expect(bytes == std::vector(4096, std::byte{7}), "nothing was written");
    rank.meet();
    comm.allreduce<float>(nullptr, nullptr, 0, stream);
    rank.engine.synchronize();
    play(rank, random_script(2, rank, 5, 4096), comm);
  });
}

TEST_CASE("a call that one rank refuses fails them all, though its next one looks the same", "[failure]") {
  using Refused = std::function<void(Communicator&, float*, Stream)>;
  const Refused refused = GENERATE(values<Refused>({
      [](Communicator& comm, float* p, Stream stream) { comm.allreduce<float>(nullptr, p, 8, stream); },
      [](Communicator& comm, float* p, Stream stream) { comm.allreduce_rmsnorm(p, p, p, p, 1, 8, {}, stream); },
      [](Communicator& comm, float* p, Stream stream) { comm.broadcast(p, p, 8, 9, stream); },
  }));
  // A graph that is older than the refusal must know of it too.
  const bool from_graph = GENERATE(false, true);
  const auto errors = try_ranks(3, [&](Rank& rank) {
    rank.options.log = LogLevel::off, rank.options.algorithm = Algorithm::one_shot, rank.options.blocks = 8;
    Communicator comm{rank.options};
    const Stream stream = rank.engine.stream();
    const Buffer<float> buffer{rank, std::vector<float>(100'000, 1)};
    const std::function call = [&] { comm.allreduce(buffer.at(), buffer.at(), 100'000, stream); };
    const auto replay = rank.engine.capture(call);
    rank.meet();
    if (rank.index() == 1) expect(!error_of([&] { refused(comm, buffer.at(), stream); }).empty(), "it is refused");
    error_of(from_graph ? replay : call);
    expect(buffer.read().back() != 3, "there is no sum");
    comm.check();
  });
  for (const std::string& error : errors)
    CHECK_THAT(error, says("only some ranks refused a call: rank 1 did, and rank 0 did not"));
}

TEST_CASE("ranks that each refuse a different call of one capture fail", "[failure]") {
  const auto errors = try_ranks(2, [](Rank& rank) {
    rank.options.log = LogLevel::off;
    Communicator comm{rank.options};
    const Buffer<int> buffer{rank, {1}};
    const auto replay = rank.engine.capture([&] {
      for (const int refuser : {0, 1})
        error_of([&] {
          comm.allreduce(rank.index() == refuser ? nullptr : buffer.at(), buffer.at(), 1, rank.engine.stream());
        });
    });
    rank.meet();
    replay();
    expect(buffer.read()[0] != 2, "there is no sum");
    comm.check();
  });
  CHECK_THAT(common_error(errors), says("only some ranks refused a call: rank 0 did, and rank 1 did not"));
}

TEST_CASE("a message that one end refuses is not mistaken for the next", "[failure]") {
  const int refusers = GENERATE(1, 2, 3);
  const auto errors = try_ranks(2, [&](Rank& rank) {
    rank.options.log = LogLevel::off;
    Communicator comm{rank.options};
    const Buffer<int> buffer{rank, {rank.index() == 0 ? 7 : 0}};
    const auto transfer = [&](int* data) {
      const Stream stream = rank.engine.stream();
      rank.index() == 0 ? comm.send(data, 1, 1, stream) : comm.recv(data, 1, 0, stream);
    };
    if (detail::contains(refusers, rank.index())) expect(!error_of([&] { transfer(nullptr); }).empty(), "a refusal");
    error_of([&] { transfer(buffer.at()); });
    const int value = buffer.read()[0];
    if (rank.index() == 0) return;
    expect(value == (refusers == 3 ? 7 : -1), "the message arrives only if both have refused the one before");
    comm.check();
  });
  CHECK(errors[0] == "");
  CHECK_THAT(errors[1], says(refusers == 3 ? "" : "only some ranks refused a call"));
  CHECK(errors[1].empty() == (refusers == 3));
}

TEST_CASE("ranks that disagree about a norm's eps or unit offset all fail", "[failure]") {
  const RmsNorm odd = GENERATE(RmsNorm{1e-5F, false}, RmsNorm{1e-6F, true});
  const auto errors = try_ranks(2, [&](Rank& rank) {
    rank.options.log = LogLevel::off;
    Communicator comm{rank.options};
    const Buffer<float> buffer{rank, std::vector<float>(24, 1)};
    comm.allreduce_rmsnorm(buffer.at(), buffer.at(), buffer.at(8), buffer.at(16), 1, 8,
                           rank.index() == 1 ? odd : RmsNorm{1e-6F, false}, rank.engine.stream());
    rank.engine.synchronize();
    comm.check();
  });
  CHECK_THAT(common_error(errors), says("rank 0 allreduce_rmsnorm of 8 f32 with another eps or unit_offset"));
}

TEST_CASE("the host refuses memory that it cannot read, as a GPU's is", "[failure]") {
  const detail::Mapping mapping{{}, 4096};
  auto* const foreign = reinterpret_cast<float*>(mapping.bytes().data());
  REQUIRE(mprotect(foreign, 4096, PROT_NONE) == 0);
  Communicator comm{Options{}};
  alignas(8) std::array<float, 3> own{1, 2, 3};
  const auto names = [](const std::string& name) { return says("`" + name + "` (0x"); };
  CHECK_THROWS_WITH(comm.argmax(foreign, reinterpret_cast<std::int64_t*>(own.data()), 1, 1),
                    says("set Options::device"));
  CHECK_THROWS_WITH(comm.allreduce(foreign, own.data(), 1), names("in"));
  CHECK_THROWS_WITH(comm.allgather(own.data(), foreign + 1, 1), names("out"));
  CHECK_THROWS_WITH(comm.send(foreign, 1, 0), names("in"));
  CHECK_THROWS_WITH(comm.allreduce_rmsnorm(own.data(), own.data(), &own[1], foreign, 1, 1, {}), names("weight"));
  comm.allreduce(own.data(), &own[2], 1);
  CHECK(own[2] == 1);
}

}  // namespace
}  // namespace tutti::test
