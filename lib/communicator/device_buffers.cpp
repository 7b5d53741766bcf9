#include "lib/communicator/device_buffers.hpp"

#include <algorithm>

namespace tutti::detail {
namespace {

/// GPUs behind a badly set IOMMU or PCIe switch accept a mapping and then lose its writes. So each rank's kernel writes
/// a word to every device buffer, and then reads all words of every device buffer.
class PeerAccessCheck {
 public:
  PeerAccessCheck(Runtime& runtime, const GroupRegion& region, const GroupView& view)
      : runtime_(runtime),
        view_(view),
        single_rank_(single_rank_view(reinterpret_cast<GroupState*>(runtime.allocate(sizeof(GroupState))))),
        words_(reinterpret_cast<std::uint64_t*>(region.outbound_head().gathered), static_cast<std::size_t>(view.size)),
        scratch_(view.outbound + offsetof(OutboundHead, gathered)) {}

  void write(std::byte* buffer, const IpcBuffer::IpcHandle& its) {
    words_[0] = word_for(its, view_.rank);
    copy(buffer + view_.rank * sizeof words_[0], scratch_, sizeof words_[0]);
  }

  void read(const std::byte* buffer, const IpcBuffer::IpcHandle& its, int holder) {
    copy(scratch_, buffer, words_.size_bytes());
    for (int writer = 0; writer < view_.size; ++writer)
      if (words_[writer] != word_for(its, writer))
        fail("it does not see what rank {} wrote to the device memory of rank {}. Check the IOMMU and PCIe ACS", writer,
             holder);
  }

 private:
  /// New at every set-up, whatever the memory held before.
  static std::uint64_t word_for(const IpcBuffer::IpcHandle& ipc_handle, int writer) { return ipc_handle.id + writer; }

  /// The all-gather of a single rank is a copy, by the stores that collectives use.
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
    runtime_.run(table_index(Kernel::allgather, DType::u8, Op::sum), single_rank_,
                 {from, to, bytes, bytes, {}, {.last_bytes = static_cast<std::uint32_t>(bytes)}, Op::sum}, 1);
  }

  Runtime& runtime_;
  const GroupView& view_;
  GroupView single_rank_;
  std::span<std::uint64_t> words_;
  std::byte* scratch_;  // kernels' address for them
};

/// Collective. What keeps the lowest rank that cannot from doing `step`, or nothing.
template <class Step>
std::string first_error_of(Bootstrap& bootstrap, Step step) {
  const std::vector errors = bootstrap.run_on_all([&] {
    try {
      return step(), FixedText<256>{};
    } catch (const Error& error) {
      return FixedText<256>{fmt::format("rank {}: {}", bootstrap.rank(), error.what())};
    }
  });
  const auto first = std::ranges::find_if(errors, [](const auto& each) { return !each.view().empty(); });
  return first == errors.end() ? "" : std::string{first->view()};
}

}  // namespace

std::unique_ptr<IpcBuffer> make_device_buffers(Bootstrap& bootstrap, Group& group, std::size_t bytes,
                                               std::span<std::byte*, kMaxRanks> addresses, const Log& log) {
  const Options& options = group.options();
  const GroupView& view = group.view();
  const std::vector platforms = bootstrap.run_on_all(
      [&] { return options.memory == Memory::device ? options.device.platform : Device::Platform::host; });
  if (platforms[0] == Device::Platform::host || std::ranges::count(platforms, platforms[0]) != view.size) return {};

  std::unique_ptr<IpcBuffer> memory;
  std::optional<PeerAccessCheck> check;
  std::vector<IpcBuffer::IpcHandle> handles;
  std::array<std::byte*, kMaxRanks> buffers{};
  std::string error_text = first_error_of(bootstrap, [&] {
    memory = group.runtime().make_ipc_buffer(bytes);
    check.emplace(group.runtime(), group.region(), view);
  });
  if (error_text.empty()) {
    handles = bootstrap.run_on_all([&] { return memory->ipc_handle(); });
    error_text = first_error_of(bootstrap, [&] {
      for (int rank = 0; rank < view.size; ++rank) buffers[rank] = memory->map(handles[rank]);
      for (int rank = 0; rank < view.size; ++rank) check->write(buffers[rank], handles[rank]);
    });
  }
  if (error_text.empty())
    error_text = first_error_of(bootstrap, [&] {
      for (int rank = 0; rank < view.size; ++rank) check->read(buffers[rank], handles[rank], rank);
    });
  if (!error_text.empty()) {
    log.warn("using host memory between this machine's GPUs, which TUTTI_MEMORY=host does silently: {}", error_text);
    bootstrap.run_on_all([&] { memory ? memory->unmap_peers({}) : void(); });  // before any is freed
    return {};
  }
  log.info("streams and device windows lie in device memory");
  std::ranges::copy(buffers, addresses.begin());
  return memory;
}

}  // namespace tutti::detail
