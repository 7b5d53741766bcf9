// The installed templates at vector widths other than the library's, on hand-made regions with no proxy.

#include <deque>

#include "lib/communicator/arguments.hpp"
#include "lib/communicator/plan.hpp"
#include "lib/communicator/rings.hpp"
#include "lib/network/regions.hpp"
#include "support/script.hpp"
#include "tutti/detail/collective/allgather.hpp"
#include "tutti/detail/collective/allreduce.hpp"
#include "tutti/detail/platform/host.hpp"

namespace tutti::test {
namespace {

using detail::AnyOp;
using detail::Host;
using detail::Kernel;

/// Loads as a GPU does.
struct Eager : Host {
  static constexpr int kLoadsInFlight = 4;
};

template <class T, int Registers, class P = Host, int Ranks = 3>
struct Packs {
  static constexpr int kBytes = Registers * detail::kRegisterBytes;
  static constexpr int kRanks = Ranks;
  static constexpr DType kType = dtype_of<T>;

  static void run(const detail::GroupView& view, const detail::Call& call, Kernel kernel) {
    if (kernel == Kernel::allgather) {
      detail::allgather<P, kBytes>(view, call);
    } else if (kernel == Kernel::one_shot) {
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
  const std::vector<detail::Node> nodes(kRanks);
  const detail::StreamLayout layout{nodes, {nodes, {}}, {detail::multicast_tiles({.size = kRanks}, true)}};
  std::deque<detail::GroupRegion> regions;
  detail::InboundParts parts{};
  for (std::byte*& part : std::span{parts}.first(kRanks))
    part = regions.emplace_back(detail::kHeadBytes, layout.inbound_bytes()).inbound().data();
  const detail::Planner planner{{.size = kRanks}, {}, {}, 2};

  run_ranks(kRanks, [&](Rank& rank) {
    detail::GroupState state{};
    detail::GroupView view{};
    view.outbound = regions[rank.index()].outbound().data(), view.state = &state;
    view.rank = rank.index(), view.size = kRanks, view.mapped = ((1U << kRanks) - 1) & ~(1U << rank.index());
    locate_rings(view, layout, parts, parts);
    const auto caller = [&](const Signature& signature, const std::byte* in, std::byte* out, Stream) {
      const Kernel reduction = signature.width % 2 == 0 ? Kernel::one_shot : Kernel::two_shot;
      const Kernel kernel = signature.collective == Collective::allgather ? Kernel::allgather : reduction;
      detail::Call call = checked_call(signature, in, out, view.rank, kRanks);
      call.chunking = planner.cut({kernel}, signature.dtype, 2, call.bytes);
      TestType::run(view, call, kernel);
    };
    play(rank, script, caller, [] {});
  });
}

}  // namespace
}  // namespace tutti::test
