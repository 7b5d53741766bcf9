// Calls that the drop-in refuses or drops, and empty ones, must not put the ranks out of step.

#include <map>

#include "nccl/world.hpp"

namespace tutti::test {
namespace {

constexpr auto kNoType = static_cast<ncclDataType_t>(99);

/// One of two ranks, with room for a few elements.
struct Caller {
  ncclResult_t sum(std::size_t count = 1, ncclDataType_t type = ncclInt32, ncclRedOp_t op = ncclSum) const {
    return ncclAllReduce(data, data, count, type, op, comm, stream);
  }
  /// Rank 0 sends, and rank 1 receives.
  ncclResult_t pass(std::size_t count = 1, ncclDataType_t type = ncclInt32) const {
    return rank == 0 ? ncclSend(data, count, type, 1, comm, stream) : ncclRecv(data, count, type, 0, comm, stream);
  }
  ncclResult_t gather(int root) const { return ncclGather(data, data + 1, 1, ncclInt32, root, comm, stream); }

  int rank;
  ncclComm_t comm;
  ncclStream_t stream;
  int* data;
};

using Calls = std::function<ncclResult_t(const Caller&)>;

/// Each comes to one collective call.
const std::map<std::string, Calls>& refused_collectives() {
  static const std::map<std::string, Calls> all{
      {"a type", [](const Caller& c) { return c.sum(1, kNoType); }},
      {"an operator", [](const Caller& c) { return c.sum(1, ncclInt32, ncclRedOp_t{77}); }},
      {"a null buffer", [](const Caller& c) { return ncclAllGather(nullptr, c.data, 1, ncclInt32, c.comm, c.stream); }},
      {"a root", [](const Caller& c) { return ncclBcast(c.data, 1, ncclInt32, 2, c.comm, c.stream); }},
      {"a gather's root", [](const Caller& c) { return c.gather(-1); }},
      {"a config",
       [](const Caller& c) {
         const ncclCollConfig_t blank{};
         return ncclAlltoAllConfig(c.data, c.data, 1, ncclInt32, c.comm, c.stream, &blank);
       }},
      {"a bias",
       [](const Caller& c) {
         return ncclAllReduceWithBias(c.data, c.data, 1, ncclInt32, ncclSum, c.comm, c.stream, c.data);
       }},
      {"a split", [](const Caller& c) { return ncclCommSplit(c.comm, 0, 0, nullptr, nullptr); }},
      {"a good call in a group with a bad one", [](const Caller& c) {
         ncclGroupStart(), c.sum(), ncclBcast(c.data, 1, ncclInt32, 0, nullptr, c.stream);
         return ncclGroupEnd();
       }}};
  return all;
}

/// Has each rank make its first calls and then `next`, on 1 from rank 0 and 2 from rank 1. Returns what rank 1 is left
/// with, or nothing if the communicator has failed.
std::optional<int> outcome_of(const Calls& on_rank_0, const Calls& on_rank_1, const Calls& next) {
  const ncclUniqueId id = fresh_id();
  std::optional<int> outcome;
  run_ranks(2, [&](Rank& rank) {
    ncclComm_t comm = nullptr;
    require(ncclCommInitRank(&comm, 2, id, rank.index()));
    const Buffer<int> buffer{rank, {rank.index() + 1, 0, 0}};
    const Caller caller{rank.index(), comm, stream_of(rank), buffer.at()};
    (rank.index() == 0 ? on_rank_0 : on_rank_1)(caller), next(caller);
    const int value = buffer.read()[0];
    if (rank.index() == 1 && state_of(comm) == ncclSuccess) outcome = value;
    rank.meet();
    require(ncclCommDestroy(comm));
  });
  return outcome;
}

ncclResult_t do_nothing(const Caller& /*caller*/) { return ncclSuccess; }
ncclResult_t sum_one(const Caller& caller) { return caller.sum(); }
ncclResult_t pass_one(const Caller& caller) { return caller.pass(); }

TEST_CASE("a collective that is refused counts once, whatever the reason", "[drop-in]") {
  for (const auto& [reason, refused] : refused_collectives()) {
    CAPTURE(reason);
    CHECK(outcome_of(refused, refused_collectives().at("a type"), sum_one) == 3);
    CHECK(outcome_of(refused, do_nothing, sum_one) == std::nullopt);
  }
}

TEST_CASE("a call that the communicator itself refuses drops the rest of its group, and each counts once", "[host]") {
  // The host refuses any stream.
  const auto in_group = [](const Caller& c) {
    Caller with_stream = c;
    with_stream.stream = reinterpret_cast<ncclStream_t>(c.data);
    ncclGroupStart(), with_stream.sum(), c.sum(), c.pass();
    return ncclGroupEnd();
  };
  const auto one_by_one = [](const Caller& c) { return c.sum(1, kNoType), c.sum(1, kNoType), c.pass(1, kNoType); };
  CHECK(outcome_of(in_group, one_by_one, [](const Caller& c) { return c.sum(), c.pass(); }) == 3);
}

TEST_CASE("a send or receive that is refused or dropped counts once", "[drop-in]") {
  const auto refused = [](const Caller& c) { return c.pass(1, kNoType); };
  const auto dropped = [](const Caller& c) {
    ncclGroupStart(), c.pass(), ncclBcast(c.data, 1, ncclInt32, 0, nullptr, c.stream);
    return ncclGroupEnd();
  };
  CHECK(outcome_of(refused, dropped, pass_one) == 1);
  CHECK(outcome_of(dropped, do_nothing, pass_one) == std::nullopt);
  CHECK(outcome_of(do_nothing, refused, pass_one) == std::nullopt);
}

TEST_CASE("a gather that one rank refuses, or takes to another root, fails rather than waits", "[drop-in]") {
  const auto to = [](int root) { return [=](const Caller& c) { return c.gather(root); }; };
  CHECK(outcome_of(to(5), to(1), sum_one) == std::nullopt);
  CHECK(outcome_of(to(0), to(1), sum_one) == std::nullopt);
}

TEST_CASE("a gather does not take a message that is still on its way for a part", "[drop-in]") {
  const auto gather = [](const Caller& c) { return c.gather(1); };
  CHECK(outcome_of([&](const Caller& c) { return c.pass(), gather(c); }, gather, do_nothing) == std::nullopt);
}

TEST_CASE("a call of count 0 must be matched like any other", "[drop-in]") {
  const auto empty_sum = [](const Caller& c) { return c.sum(0); };
  const auto empty_pass = [](const Caller& c) { return c.pass(0); };
  CHECK(outcome_of(empty_sum, empty_sum, sum_one) == 3);
  CHECK(outcome_of(empty_pass, empty_pass, pass_one) == 1);
  CHECK(outcome_of(empty_sum, do_nothing, sum_one) == std::nullopt);
  CHECK(outcome_of(empty_pass, do_nothing, pass_one) == std::nullopt);
}

TEST_CASE("pre-multiplied sums that differ by whole slices fail", "[drop-in]") {
  constexpr std::size_t kSlice = 1 << 20;
  run_world(2, [](Rank& rank, ncclComm_t comm) {
    const Buffer buffer{rank, std::vector<int>(2 * kSlice)};
    const int factor = 2;
    ncclRedOp_t op{};
    require(ncclRedOpCreatePreMulSum(&op, &factor, ncclInt32, ncclScalarHostImmediate, comm));
    rank.meet();
    const Caller caller{rank.index(), comm, stream_of(rank), buffer.at()};
    if (rank.index() == 0) caller.sum(2 * kSlice, ncclInt32, op);
    if (rank.index() == 1) caller.sum(kSlice, ncclInt32, op), caller.sum(kSlice, ncclInt32, op);
    buffer.read();
    await("it fails", [&] { return state_of(comm) == ncclRemoteError; }, 10s);
  });
}

TEST_CASE("a group that is only simulated need not be matched", "[drop-in]") {
  const auto simulated = [](const Caller& c) { return ncclGroupStart(), c.sum(), ncclGroupSimulateEnd(nullptr); };
  CHECK(outcome_of(simulated, do_nothing, sum_one) == 3);
}

TEST_CASE("a gather that fails in its first step still sets every bit of its output", "[drop-in]") {
  const ncclUniqueId id = fresh_id();
  run_ranks(2, [&](Rank& rank) {
    ncclComm_t comm = nullptr;
    require(ncclCommInitRank(&comm, 2, id, rank.index()));
    const Buffer<int> buffer{rank, {7, 7, 7}};
    ncclGather(buffer.at(), buffer.at(1), 1, ncclInt32, rank.index(), comm, stream_of(rank));
    const std::vector after = buffer.read();
    ncclCommAbort(comm);
    expect(after == std::vector{7, -1, -1}, "each rank, which took itself for the root, has no result");
  });
}

}  // namespace
}  // namespace tutti::test
