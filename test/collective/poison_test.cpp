// What a failed call leaves in its output.

#include <algorithm>

#include "support/buffer.hpp"
#include "support/script.hpp"
#include "test/collective/running_sums.hpp"

namespace tutti::test {
namespace {

constexpr std::byte kUntouched{7};
constexpr std::byte kPoison{0xff};
constexpr std::array<std::size_t, 2> kCounts{70'001, 3};

/// Every kind of kernel, with one block and with several rounds of many.
Signature any_call() {
  return GENERATE(values<Signature>({
      allreduce(DType::bf16, Op::sum, 5),
      allreduce(DType::i32, Op::max, 600'001),
      allgather(DType::u8, 3, 50'001),
      {.collective = Collective::allgatherv, .dtype = DType::f32, .counts = kCounts},
      {Collective::reduce_scatter, DType::f64, Op::sum, 1, 30'001},
      {Collective::reduce, DType::f16, Op::sum, 1, 77, 0},
      {Collective::broadcast, DType::u8, Op::sum, 1, 200'001, 1},
      {Collective::alltoall, DType::i16, Op::sum, 1, 40'001},
      {Collective::allreduce_rmsnorm, DType::bf16, Op::sum, 16, 4096},
      {Collective::allreduce_rmsnorm, DType::f32, Op::sum, 3, 33},
      {Collective::allreduce_then, DType::i32, Op::sum, 40, 1000},
      {Collective::argmax, DType::f32, Op::sum, 9, 100},
      {Collective::send, DType::u8, Op::sum, 1, 300'001, 1},
  }));
}

/// A call's buffers, with a guard on each side of the output.
class Operands {
 public:
  Operands(Rank& rank, const Signature& call)
      : rank_(rank),
        call_(call),
        sizes_(call, rank.index(), 2),
        start_(sizes_.in + kGuard),
        buffer_(rank, std::vector(start_ + sizes_.out + kGuard, kUntouched)) {}

  void invoke(Communicator& comm) const {
    const Stream stream = rank_.engine.stream();
    std::byte* const out = buffer_.at(start_);
    auto* const sums = reinterpret_cast<std::int32_t*>(out);
    if (call_.collective == Collective::allreduce_rmsnorm) {
      comm.allreduce_rmsnorm(buffer_.at(), out, out + sizes_.out / 2, buffer_.at(), call_.rows, call_.width,
                             call_.dtype, {}, stream);
    } else if (call_.collective != Collective::allreduce_then) {
      harness::invoke(comm, call_, buffer_.at(), out, stream);
    } else if (on_gpu()) {
      running_sums_on_gpu(comm, sums, call_.rows, call_.width, stream);
    } else {
      running_sums(comm, sums, call_.rows, call_.width, stream);
    }
  }

  /// Whether the output is all `value`, and nothing else has changed. All ranks ask together.
  bool output_is(std::byte value) const {
    std::vector right(start_ + sizes_.out + kGuard, kUntouched);
    std::fill_n(&right[start_], sizes_.out, value);
    return buffer_.read() == right;
  }

 private:
  static constexpr std::size_t kGuard = 64;

  Rank& rank_;
  Signature call_;
  harness::Buffers sizes_;
  std::size_t start_;
  Buffer<std::byte> buffer_;
};

/// The stand-ins for HIP run no kernels of users'.
bool can_make(const Signature& call) {
  return call.collective != Collective::allreduce_then || !on_gpu() || running_sums_on_gpu;
}

void quieten(Options& options) {
  options.log = LogLevel::off;
  options.algorithm = Algorithm::one_shot, options.blocks = 8;  // which spares the calibration
}

/// A user's kernel is loaded at its first launch, which would wait for ever behind another thread's collective.
void load_epilogue(const Signature& call) {
  if (call.collective != Collective::allreduce_then || !on_gpu()) return;
  run_ranks(1, [&](Rank& rank) {
    quieten(rank.options);
    Communicator comm{rank.options};
    Operands{rank, call}.invoke(comm);
  });
}

TEST_CASE("a call that fails sets every bit of its output, and one that throws first sets none", "[failure]") {
  const Signature call = any_call();
  if (!can_make(call)) return;
  load_epilogue(call);
  CAPTURE(detail::describe(call));
  run_ranks(2, [&](Rank& rank) {
    quieten(rank.options);
    Communicator comm{rank.options};
    const auto fails = [&](const Operands& operands) {
      return !error_of([&] { operands.invoke(comm), rank.engine.synchronize(), comm.check(); }).empty();
    };
    // Rank 1 makes a different call.
    const Operands first{rank, call};
    if (rank.index() == 0) {
      expect(fails(first), "the call fails");
    } else {
      error_of([&] {
        call.collective == Collective::send ? comm.send<float>(nullptr, 0, 0, rank.engine.stream())
                                            : comm.barrier(rank.engine.stream());
      });
      await("the failure", [&] { return !error_of([&] { comm.check(); }).empty(); });
    }
    expect(first.output_is(rank.index() == 0 ? kPoison : kUntouched), "only a failed call's output is poisoned");

    const Operands second{rank, call};
    expect(fails(second) && second.output_is(kUntouched), "a call that throws at once touches nothing");
  });
}

// Not for the host, which has no graphs.
TEST_CASE("a graph that is replayed after a failure sets every bit of its outputs", "[.][replay]") {
  const Signature call = any_call();
  if (!can_make(call)) return;
  CAPTURE(detail::describe(call));
  run_ranks(2, [&](Rank& rank) {
    quieten(rank.options);
    Communicator comm{rank.options};
    const Operands operands{rank, call};
    const auto replay = rank.engine.capture([&] { operands.invoke(comm); });
    rank.meet();
    // Both ranks go on replaying, so nothing but the failure itself stops their kernels.
    comm.abort();
    for (int time = 0; time < 2; ++time) {
      rank.meet();
      replay();
      expect(operands.output_is(kPoison), "the output is poisoned");
    }
  });
}

TEST_CASE("all of a large group's receives are poisoned, though it takes several kernels", "[failure]") {
  constexpr std::size_t kMessages = 200;
  run_ranks(2, [](Rank& rank) {
    quieten(rank.options);
    Communicator comm{rank.options};
    const Buffer<std::byte> buffer{rank, std::vector(kMessages, kUntouched)};
    std::vector<Transfer> group;
    group.reserve(kMessages);
    for (std::size_t at = 0; at < kMessages; ++at) group.push_back(Transfer::recv(buffer.at(at), 1, DType::u8, 1));
    if (rank.index() == 1) group = {Transfer::send(buffer.at(), 2, DType::u8, 0)};
    error_of([&] { comm.send_recv(group, rank.engine.stream()); });
    expect(buffer.read() == std::vector(kMessages, rank.index() == 0 ? kPoison : kUntouched), "each is poisoned");
  });
}

}  // namespace
}  // namespace tutti::test
