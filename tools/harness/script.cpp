#include "tools/harness/script.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <stdexcept>

#include "tutti/detail/platform/pack.hpp"

namespace tutti::harness {
namespace {

constexpr std::size_t kGuardBytes = 256;
constexpr std::byte kUntouched{0xa5};

struct Placed {
  Signature call;
  std::size_t in, in_bytes, out, out_bytes;
};

/// A script laid out in one block of memory.
class Stage {
 public:
  Stage(Rank& rank, const Script& script) : rank_(rank) {
    std::size_t end = 0;
    const auto reserve = [&](std::size_t offset, std::size_t bytes) {
      const std::size_t begin = detail::round_up(end, kGuardBytes) + kGuardBytes + offset;
      end = begin + bytes;
      return begin;
    };
    for (const Step& step : script) {
      Signature call = step.call;
      call.counts = step.counts;
      const Buffers own{call, rank.index(), rank.options.size};
      const std::size_t out = reserve(step.out_offset, step.in_place ? std::max(own.in, own.out) : own.out);
      const std::size_t in = step.in_place ? out + own.in_at : reserve(step.in_offset, own.in);
      placed_.push_back({call, in, own.in, step.in_place ? out + own.out_at : out, own.out});
    }
    rank.meet();
    memory_ = rank.engine.allocate(end + kGuardBytes);
  }

  MockEngine::Work calls(const Caller& caller, std::size_t first, std::size_t last) {
    return [=, this] {
      for (const Placed& step : std::span{placed_}.subspan(first, last - first))
        caller(step.call, step.in_bytes != 0 ? &memory_[step.in] : nullptr,
               step.out_bytes != 0 ? &memory_[step.out] : nullptr, rank_.engine.stream());
    };
  }

  void perform(const char* mode, const MockEngine::Work& work, const std::function<void()>& check) {
    ++round_;
    std::vector<std::byte> image(memory_.size(), kUntouched);
    for (const Placed& step : placed_)
      payload(step).write_input(rank_.index(), std::span{image}.subspan(step.in, step.in_bytes));
    rank_.engine.copy(memory_.data(), image);
    rank_.meet();
    work();
    rank_.engine.synchronize();
    check();
    rank_.meet();

    std::vector<std::byte> got(memory_.size());
    rank_.engine.copy(got.data(), memory_);
    for (const Placed& step : placed_)
      write_result(payload(step), step.call, rank_.index(), std::span{image}.subspan(step.out, step.out_bytes));
    if (count_wrong(got, image, 1) == 0) return;
    const auto at = static_cast<std::size_t>(std::ranges::mismatch(got, image).in1 - got.begin());
    const Placed& step =
        *std::ranges::find_if(placed_.rbegin(), placed_.rend() - 1, [&](const Placed& each) { return each.out <= at; });
    throw std::logic_error(fmt::format("rank {}, {}, call {}, {}: {:#x} instead of {:#x} at byte {} of an output of {}",
                                       rank_.index(), mode, &step - placed_.data(), detail::describe(step.call),
                                       static_cast<int>(got[at]), static_cast<int>(image[at]),
                                       static_cast<std::ptrdiff_t>(at - step.out), step.out_bytes));
  }

 private:
  /// A different one for every call and round, so that a stale tile never passes for a fresh one.
  Payload payload(const Placed& step) const {
    const bool order_shows = step.call.op != Op::min && step.call.op != Op::max;
    // One NaN or infinity would decide a whole row.
    const bool by_rows =
        step.call.collective == Collective::allreduce_rmsnorm || step.call.collective == Collective::argmax;
    return {.dtype = step.call.dtype,
            .ranks = rank_.options.size,
            .seed = round_ << 32 | static_cast<std::uint64_t>(&step - placed_.data()),
            .specials = !by_rows || step.call.width < 8 || step.call.width == kWidthWithSpecials,
            .any_order = rank_.options.order == Order::any && order_shows && !by_rows,
            .spread = by_rows ? 5 : 20,
            .packs = rank_.options.packing == Packing::on};
  }

  Rank& rank_;
  std::vector<Placed> placed_;
  std::span<std::byte> memory_;
  std::uint64_t round_ = 0;
};

}  // namespace

Script random_script(std::uint64_t seed, const Rank& rank, std::size_t calls, std::size_t most_bytes) {
  std::mt19937_64 shared{seed};
  std::mt19937_64 own{seed * 31 + static_cast<std::uint64_t>(rank.index()) + 1};
  Script script;
  while (script.size() < calls) {
    auto dtype = static_cast<DType>(shared() % detail::names(DType{}).size());
    if (rank.options.packing == Packing::on && shared() % 4 != 0) dtype = shared() % 3 != 0 ? DType::bf16 : DType::f32;
    const auto op = static_cast<Op>(shared() % detail::names(Op{}).size());
    const double bytes = std::pow(static_cast<double>(most_bytes), static_cast<double>(shared() % 1001) / 1000);
    const std::size_t count = static_cast<std::size_t>(bytes) / detail::size_of(dtype);
    const std::size_t rows = 2 + shared() % 9;
    const auto ranks = static_cast<std::size_t>(rank.options.size);
    const auto root = static_cast<int>(shared() % ranks);
    const auto activation = static_cast<DType>(static_cast<int>(DType::f16) + shared() % 3);
    // Their references are slow.
    std::size_t width = std::min<std::size_t>(count / rows / 2, 1500 + shared() % 1000);
    if (rows % 3 == 0 && width > 64) width -= width % 64;  // rows of whole packs take another way
    const std::array<Signature, 14> kinds{allreduce(dtype, op, count),
                                          allreduce(dtype, Op::sum, count),
                                          allreduce(dtype, Op::sum, count),
                                          allgather(dtype, 1, count),
                                          allgather(dtype, rows, count / rows),
                                          {Collective::allgatherv, dtype},
                                          {Collective::reduce_scatter, dtype, op, 1, count},
                                          {Collective::reduce, dtype, op, 1, count, root},
                                          {Collective::broadcast, dtype, Op::sum, 1, count, root},
                                          {Collective::alltoall, dtype, Op::sum, 1, count},
                                          {Collective::send, dtype, Op::sum, 1, count, root},
                                          {Collective::send, dtype, Op::sum, 1, count, root},
                                          {Collective::allreduce_rmsnorm, activation, Op::sum, rows, width},
                                          {Collective::argmax, activation, Op::sum, rows, width}};
    const Signature call = kinds[shared() % kinds.size()];
    std::vector<std::size_t> counts(call.collective == Collective::allgatherv ? ranks : 0);
    std::ranges::generate(counts, [&] { return shared() % 4 == 0 ? 0 : shared() % (count + 1); });
    const auto offset = [&] { return own() % 2 == 0 ? 0 : own() % 64; };
    script.push_back(
        {call, offset(), offset(), call.rows == 1 && !has_peer(call.collective) && own() % 3 == 0, counts});
  }
  return script;
}

void play(Rank& rank, const Script& script, const Caller& caller, const std::function<void()>& check) {
  Stage stage{rank, script};
  const auto all = stage.calls(caller, 0, script.size());
  if (!rank.engine.on_gpu()) {
    stage.perform("on the host", all, check);
    return;
  }
  const auto replay = rank.engine.capture(all);
  stage.perform("first replay", replay, check);
  stage.perform("second replay", replay, check);
  stage.perform("eager", all, check);
  auto first = stage.calls(caller, 0, script.size() / 2);
  auto second = stage.calls(caller, script.size() / 2, script.size());
  auto& captured = rank.index() % 2 == 0 ? first : second;
  captured = rank.engine.capture(captured);
  stage.perform("mixed", [&] { first(), second(); }, check);
}

void play(Rank& rank, const Script& script, Communicator& comm) {
  play(rank, script, std::bind_front(harness::invoke, std::ref(comm)), [&] { comm.check(); });
}

}  // namespace tutti::harness
