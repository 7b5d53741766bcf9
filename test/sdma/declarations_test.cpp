// tutti's own declarations of the thunk, against the real header and library.

#include <hsakmt.h>

#include <bit>
#include <filesystem>

#include "lib/transport/thunk.hpp"
#include "support/fixture.hpp"

namespace tutti::detail {
namespace {

template <class... Ours, class... Real>
constexpr bool takes_alike(Thunk::Status (*Thunk::* /*ours*/)(Ours...), HSAKMT_STATUS (* /*real*/)(Real...)) {
  return ((sizeof(Ours) == sizeof(Real) && std::is_pointer_v<Ours> == std::is_pointer_v<Real>) && ...);
}

template <auto Ours, class Real>
constexpr bool kTakesAlike = takes_alike(Ours, static_cast<Real*>(nullptr));

TEST_CASE("the thunk is declared as its header has it", "[packets]") {
  CHECK(kTakesAlike<&Thunk::open_kfd, decltype(hsaKmtOpenKFD)>);
  CHECK(kTakesAlike<&Thunk::acquire_system_properties, decltype(hsaKmtAcquireSystemProperties)>);
  CHECK(kTakesAlike<&Thunk::alloc_memory, decltype(hsaKmtAllocMemory)>);
  CHECK(kTakesAlike<&Thunk::free_memory, decltype(hsaKmtFreeMemory)>);
  CHECK(kTakesAlike<&Thunk::map_memory_to_gpu_nodes, decltype(hsaKmtMapMemoryToGPUNodes)>);
  CHECK(kTakesAlike<&Thunk::unmap_memory_to_gpu, decltype(hsaKmtUnmapMemoryToGPU)>);
  CHECK(kTakesAlike<&Thunk::create_queue, decltype(hsaKmtCreateQueue)>);
  CHECK(kTakesAlike<&Thunk::update_queue, decltype(hsaKmtUpdateQueue)>);
  CHECK(kTakesAlike<&Thunk::destroy_queue, decltype(hsaKmtDestroyQueue)>);

  using Numbers = std::vector<std::size_t>;
  CHECK(Numbers{Thunk::kSuccess, Thunk::kNoMemory, Thunk::kAlreadyOpened, Thunk::kSdma, Thunk::kSdmaXgmi,
                Thunk::kHighestPriority} == Numbers{HSAKMT_STATUS_SUCCESS, HSAKMT_STATUS_NO_MEMORY,
                                                    HSAKMT_STATUS_KERNEL_ALREADY_OPENED, HSA_QUEUE_SDMA,
                                                    HSA_QUEUE_SDMA_XGMI, HSA_QUEUE_PRIORITY_MAXIMUM});
  using Resource = Thunk::QueueResource;
  CHECK(Numbers{sizeof(Thunk::SystemProperties), sizeof(Resource), offsetof(Resource, doorbell),
                offsetof(Resource, write_pointer)} == Numbers{sizeof(HsaSystemProperties), sizeof(HsaQueueResource),
                                                              offsetof(HsaQueueResource, Queue_DoorBell_aql),
                                                              offsetof(HsaQueueResource, Queue_write_ptr_aql)});

  const auto flags = [](std::uint32_t value) { return std::bit_cast<HsaMemFlags>(value).ui32; };
  CHECK((flags(Thunk::kNonPaged).NonPaged && flags(Thunk::kHostAccess).HostAccess &&
         flags(Thunk::kExecuteAccess).ExecuteAccess && flags(Thunk::kNoNumaBind).NoNUMABind &&
         flags(Thunk::kUncached).Uncached));
}

TEST_CASE("the real thunk has every function, and a machine without the driver is told so", "[packets]") {
  const std::string error = test::error_of([] { open_thunk("libhsakmt.so.1"); });
  CHECK_THAT(error, !says("lacks"));
  if (!std::filesystem::exists("/dev/kfd")) CHECK_THAT(error, says("open /dev/kfd"));
}

}  // namespace
}  // namespace tutti::detail
