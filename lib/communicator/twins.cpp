#include "lib/communicator/twins.hpp"

#include <algorithm>

namespace tutti::detail {
namespace {

/// GPUs behind a badly set IOMMU or PCIe switch accept a mapping and then lose its writes. So each rank's kernel writes
/// a word to every twin, and then reads all words of every twin.
class TwinTrial {
 public:
  TwinTrial(Runtime& runtime, const Region& region, const View& view)
      : runtime_(runtime),
        view_(view),
        lone_(lone_view(reinterpret_cast<ContextState*>(runtime.allocate(sizeof(ContextState))))),
        words_(reinterpret_cast<std::uint64_t*>(region.outbound_head().proposals), static_cast<std::size_t>(view.size)),
        scratch_(view.outbound + offsetof(OutboundHead, proposals)) {}

  void write(std::byte* twin, const SharedMemory::Ticket& its) {
    words_[0] = word_for(its, view_.rank);
    copy(twin + view_.rank * sizeof words_[0], scratch_, sizeof words_[0]);
  }

  void read(const std::byte* twin, const SharedMemory::Ticket& its, int holder) {
    copy(scratch_, twin, words_.size_bytes());
    for (int writer = 0; writer < view_.size; ++writer)
      if (words_[writer] != word_for(its, writer))
        fail("it does not see what rank {} wrote to the device memory of rank {}. Check the IOMMU and PCIe ACS", writer,
             holder);
  }

 private:
  /// New at every set-up, whatever the memory held before.
  static std::uint64_t word_for(const SharedMemory::Ticket& ticket, int writer) { return ticket.id + writer; }

  /// The all-gather of a lone rank is a copy, by the stores that collectives use.
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
    runtime_.run(table_index(Kernel::allgather, DType::u8, Op::sum), lone_,
                 {from, to, bytes, bytes, {}, {1, kLineBytes}, Op::sum}, 1);
  }

  Runtime& runtime_;
  const View& view_;
  View lone_;
  std::span<std::uint64_t> words_;
  std::byte* scratch_;  // kernels' address for them
};

/// Collective. What keeps the lowest rank that cannot from doing `step`, or nothing.
template <class Step>
std::string obstacle_to(Bootstrap& bootstrap, Step step) {
  const std::vector obstacles = bootstrap.together([&] {
    try {
      return step(), FixedText<256>{};
    } catch (const Error& error) {
      return FixedText<256>{fmt::format("rank {}: {}", bootstrap.rank(), error.what())};
    }
  });
  const auto first = std::ranges::find_if(obstacles, [](const auto& each) { return !each.view().empty(); });
  return first == obstacles.end() ? "" : std::string{first->view()};
}

}  // namespace

std::unique_ptr<SharedMemory> make_twins(Bootstrap& bootstrap, Runtime& runtime, const Region& region, View& view,
                                         const Options& options, const Log& log) {
  const std::vector platforms = bootstrap.together(
      [&] { return options.memory == Memory::device ? options.device.platform : Device::Platform::host; });
  if (platforms[0] == Device::Platform::host || std::ranges::count(platforms, platforms[0]) != view.size) return {};

  std::unique_ptr<SharedMemory> memory;
  std::optional<TwinTrial> trial;
  std::vector<SharedMemory::Ticket> tickets;
  std::array<std::byte*, kMaxRanks> twins{};
  std::string obstacle = obstacle_to(bootstrap, [&] {
    memory = runtime.make_shared_memory(region.inbound().size());
    trial.emplace(runtime, region, view);
  });
  if (obstacle.empty()) {
    tickets = bootstrap.together([&] { return memory->ticket(); });
    obstacle = obstacle_to(bootstrap, [&] {
      for (int rank = 0; rank < view.size; ++rank) twins[rank] = memory->map(tickets[rank]);
      for (int rank = 0; rank < view.size; ++rank) trial->write(twins[rank], tickets[rank]);
    });
  }
  if (obstacle.empty())
    obstacle = obstacle_to(bootstrap, [&] {
      for (int rank = 0; rank < view.size; ++rank) trial->read(twins[rank], tickets[rank], rank);
    });
  if (!obstacle.empty()) {
    log.warn("using host memory between this machine's GPUs, which TUTTI_MEMORY=host does silently: {}", obstacle);
    return {};
  }
  log.info("payloads and device windows lie in device memory");
  std::ranges::copy(twins, view.twins);
  return memory;
}

}  // namespace tutti::detail
