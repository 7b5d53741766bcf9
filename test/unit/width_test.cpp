// The installed templates at vector widths other than the library's, on hand-made regions with no proxy.

#include <deque>

#include "lib/network/regions.hpp"
#include "support/script.hpp"
#include "tutti/detail/collective/allgather.hpp"
#include "tutti/detail/collective/allreduce.hpp"
#include "tutti/detail/platform/host.hpp"

namespace tutti::test {
namespace {

using detail::AnyOp;
using detail::Host;

/// Loads as a GPU does.
struct Eager : Host {
  static constexpr int kLoadsInFlight = 4;
};

template <class T, int Registers, class P = Host, int Ranks = 3>
struct Packs {
  static constexpr int kBytes = Registers * detail::kRegisterBytes;
  static constexpr int kRanks = Ranks;
  static constexpr DType kType = dtype_of<T>;

  static void run(const detail::GroupView& view, const detail::Call& call, const Signature& signature) {
    if (signature.collective == Collective::allgather) {
      detail::allgather<P, kBytes>(view, call);
    } else if (signature.width % 2 == 0) {
      detail::allreduce_one_shot<P, T, kBytes / sizeof(T), AnyOp<T>>(view, call);
    } else {
      detail::allreduce_two_shot<P, T, kBytes / sizeof(T), AnyOp<T>>(view, call);
    }
  }
};

using Widths = std::tuple<Packs<float, 1>, Packs<f8e5m2, 1>, Packs<f16, 2>, Packs<bf16, 1>, Packs<std::int16_t, 2>,
                          Packs<std::int64_t, 8>, Packs<bf16, 1, Eager, 2>, Packs<bf16, 1, Eager, 6>>;

TEMPLATE_LIST_TEST_CASE("neither the vector width nor the loads in flight change a bit", "", Widths) {
  constexpr int kRanks = TestType::kRanks;
  Script script;
  for (const std::size_t count : {0, 1, 2, 7, 64, 1000, 1001}) {
    for (const Op op : {Op::sum, Op::prod, Op::min, Op::max, Op::avg})
      script.push_back({allreduce(TestType::kType, op, count), count % 5, count % 3});
    script.push_back({allgather(TestType::kType, 3, count)});
  }
  std::deque<detail::GroupRegion> regions;
  while (regions.size() < kRanks) regions.emplace_back(kRanks, 0);

  run_ranks(kRanks, [&](Rank& rank) {
    std::array<detail::ContextState, detail::kContexts> states{};
    detail::GroupView view{};
    view.outbound = regions[rank.index()].outbound().data(), view.states = states.data();
    view.rank = rank.index(), view.size = kRanks, view.mapped = ((1U << kRanks) - 1) & ~(1U << rank.index());
    for (int peer = 0; peer < kRanks; ++peer) view.inbound[peer] = view.buffers[peer] = regions[peer].inbound().data();
    const auto caller = [&](const Signature& signature, const std::byte* in, std::byte* out, Stream) {
      const std::size_t row_bytes = signature.width * detail::size_of(signature.dtype);
      const detail::Chunking chunking{row_bytes > 512 ? 2 : 1, 512};
      TestType::run(view, {in, out, signature.rows * row_bytes, row_bytes, signature.encode(), chunking, signature.op},
                    signature);
    };
    play(rank, script, caller, [] {});
  });
}

}  // namespace
}  // namespace tutti::test
