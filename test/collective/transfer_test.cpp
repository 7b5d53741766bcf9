// Send, recv and their groups.

#include <numeric>
#include <random>

#include "support/buffer.hpp"
#include "support/script.hpp"
#include "tutti/detail/protocol/call.hpp"

namespace tutti::test {
namespace {

using detail::kSliceBytes;
using Words = std::vector<std::uint32_t>;

Words counting(std::size_t count, std::uint32_t first) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

TEST_CASE("messages are exact around every boundary of pack, slice, channel and lap", "[results]") {
  for (const int size : sizes({1, 2, 4})) {
    Script script;
    for (const std::size_t edge :
         {1U, 16U, detail::kTileDataBytes, kSliceBytes / 4, kSliceBytes, 4 * kSliceBytes, 20 * kSliceBytes})
      for (const std::size_t count : {edge - 1, edge, edge + 1})
        script.push_back({{Collective::send, DType::u8, Op::sum, 1, count, size / 2}, count % 3, count % 5});
    run_ranks(size, [&](Rank& rank) { play(rank, script); });
  }
}

/// A rank's ends of random messages between all ranks, and its memory before and after them.
struct Traffic {
  struct End {
    std::size_t at, count;
    int peer;
    bool incoming;
  };

  Traffic(int rank, int size) {
    constexpr std::size_t kLong = 150'000;  // more than the rings hold
    std::mt19937 shared{test_seed()};
    for (std::uint32_t message = 0; message < 400; ++message) {
      const auto from = static_cast<int>(shared() % size);
      const auto to = static_cast<int>(shared() % size);
      const Words words = counting(message % 100 < 3 ? kLong : shared() % 50, message << 20);
      if (rank == from) add(words, to, false);
      if (rank == to) add(words, from, true);
    }
    // All sends come first, so that one at a time would never end.
    std::ranges::stable_sort(ends, {}, &End::incoming);
  }

  void add(const Words& words, int peer, bool incoming) {
    ends.push_back({after.size(), words.size(), peer, incoming});
    after.insert(after.end(), words.begin(), words.end());
    if (!incoming) before.insert(before.end(), words.begin(), words.end());
    before.resize(after.size());
  }

  std::vector<End> ends;
  Words before, after;
};

TEST_CASE("a group of any length and order progresses together", "[results]") {
  for (const int size : sizes({2, 5})) {
    run_ranks(size, [&](Rank& rank) {
      Communicator comm{rank.options};
      const Traffic traffic{rank.index(), size};
      const Buffer buffer{rank, traffic.before};
      std::vector<Transfer> group;
      group.reserve(traffic.ends.size());
      for (const auto& [at, count, peer, incoming] : traffic.ends)
        group.push_back(incoming ? Transfer::recv(buffer.at(at), count, peer)
                                 : Transfer::send(buffer.at(at), count, peer));
      comm.send_recv(group, rank.engine.stream());
      expect(buffer.read() == traffic.after, "each message has come to its place");
      comm.check();
    });
  }
}

TEST_CASE("a message passes between two ranks while the others close", "[results]") {
  const std::size_t count = GENERATE(7, 400'000);
  for (const int size : sizes({4})) {
    run_ranks(size, [&](Rank& rank) {
      std::optional<Communicator> comm{rank.options};
      const Words words = counting(count, 1);
      const Buffer buffer{rank, rank.index() == 0 ? words : Words(count)};
      if (rank.index() == 0)
        std::this_thread::sleep_for(100ms), comm->send(buffer.at(), count, size - 1, rank.engine.stream());
      if (rank.index() == size - 1) comm->recv(buffer.at(), count, 0, rank.engine.stream());
      rank.engine.synchronize();
      comm->check();
      if (!on_gpu()) comm.reset();  // there it would wait for the other threads' kernels
      expect((buffer.read() == words) == (rank.index() == 0 || rank.index() == size - 1), "the receiver alone has it");
    });
  }
}

/// Rank 0 does `first` and rank 2 `last`, and then all wait for the failure, whose message this returns.
std::string failure_of(const std::function<void(Communicator&, std::byte*, Stream)>& first,
                       const std::function<void(Communicator&, std::byte*, Stream)>& last,
                       detail::Seconds timeout = 60s) {
  return common_error(try_ranks(3, [&](Rank& rank) {
    Communicator comm{rank.options};
    std::byte* const memory = rank.engine.allocate(1 << 20).data();
    rank.meet();
    comm.set_timeout(timeout);
    error_of(
        [&] { rank.index() == 1 ? void() : (rank.index() == 0 ? first : last)(comm, memory, rank.engine.stream()); });
    rank.engine.synchronize();
    await("it fails", [&] { return !error_of([&] { comm.check(); }).empty(); });
    rank.meet();
    comm.check();
  }));
}

TEST_CASE("ends that disagree about a message fail all ranks, naming both calls", "[failure]") {
  const auto [count, dtype, words] = GENERATE(table<std::size_t, DType, std::string>(
      {{40'001, DType::f32, "40001 f32"}, {0, DType::f32, "0 f32"}, {40'000, DType::i32, "40000 i32"}}));
  const Transfer wanted = Transfer::recv(nullptr, count, dtype, 0);
  CHECK(
      failure_of([](auto& comm, std::byte* memory, Stream stream) { comm.send(memory, 40'000, DType::f32, 2, stream); },
                 [&](auto& comm, std::byte* memory, Stream stream) {
                   comm.recv(memory, wanted.count, wanted.dtype, 0, stream);
                 }) == "ranks disagree about a message: rank 0 called send of 40000 f32 to rank 2, rank 2 recv of " +
                           words + " from rank 0");
}

TEST_CASE("a send or a recv that nobody meets is named at the timeout", "[failure]") {
  const auto nothing = [](auto&&...) {};
  CHECK_THAT(
      failure_of([](auto& comm, std::byte* memory, Stream stream) { comm.send(memory, 1 << 20, DType::u8, 2, stream); },
                 nothing, 300ms),
      says("rank 0 timed out after 0.3 s waiting for rank 2 in send of 1048576 u8 to rank 2"));
  CHECK_THAT(
      failure_of(
          nothing, [](auto& comm, std::byte* memory, Stream stream) { comm.recv(memory, 3, DType::bf16, 0, stream); },
          300ms),
      says("rank 2 timed out after 0.3 s waiting for rank 0 in recv of 3 bf16 from rank 0"));
}

TEST_CASE("a recv from a rank that has closed fails at once", "[failure]") {
  const std::vector errors = try_ranks(3, [](Rank& rank) {
    std::optional<Communicator> comm{rank.options};
    std::byte* const memory = rank.engine.allocate(8).data();
    rank.meet();
    if (rank.index() == 0) comm.reset();
    rank.meet();
    if (rank.index() != 2) return;
    comm->recv(memory, 8, DType::u8, 0, rank.engine.stream());
    rank.engine.synchronize();
    comm->check();
  });
  CHECK(errors[2] == "rank 0 closed the communicator, but rank 2 went on to recv of 8 u8 from rank 0");
}

TEST_CASE("a group with a bad transfer is refused whole", "[failure]") {
  run_ranks(2, [](Rank& rank) {
    Communicator comm{rank.options};
    auto* const memory = reinterpret_cast<float*>(rank.engine.allocate(64).data());
    const int peer = 1 - rank.index();
    const auto refuses = [&](const std::vector<Transfer>& group, const std::string& words) {
      const std::string error = error_of([&] { comm.send_recv(group, rank.engine.stream()); });
      expect(error.find(words) != std::string::npos, error + " says " + words);
    };
    const Transfer good = Transfer::send(memory, 8, peer);
    refuses({good, Transfer::recv(memory + 8, 8, 2)}, "peer is 2; expected a rank from 0 to 1");
    refuses({good, Transfer::recv(nullptr, 8, DType::f32, 0)}, "recv of 8 f32 from rank 0 got a null buffer");
    refuses({good, Transfer::recv(memory + 7, 1, 0)}, " and recv of 1 f32 from rank 0 overlap");
    refuses({good, Transfer::send(memory, SIZE_MAX / 2, peer)}, "overflows the byte count");
    refuses(std::vector(4097, good), "a group has 4097 transfers; expected at most 4096");
    play(rank, {{allreduce(DType::f32, Op::sum, 5)}}, comm);
  });
}

}  // namespace
}  // namespace tutti::test
