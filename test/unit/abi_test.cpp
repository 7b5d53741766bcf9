// Kernels that were compiled with the headers of another release.

#include "support/fixture.hpp"
#include "tutti/device.hpp"
#include "tutti/epilogue.hpp"

namespace tutti::detail {
namespace {

TEST_CASE("the device ABI's number rises when what kernels share with the library changes") {
  const std::vector<std::size_t> shared{sizeof(ContextsView),
                                        offsetof(ContextsView, comm),
                                        sizeof(DeviceComm),
                                        sizeof(DeviceState),
                                        sizeof(GroupView),
                                        offsetof(GroupState, annex_laps),  // which their kernels never use
                                        sizeof(Call),
                                        sizeof(Command),
                                        offsetof(Command, signal),
                                        sizeof(UsersReport),
                                        sizeof(CallReport),
                                        sizeof(OutboundHead),
                                        offsetof(OutboundHead, fenced),
                                        offsetof(OutboundHead, started),
                                        offsetof(OutboundHead, users_report),
                                        sizeof(InboundHead),
                                        command_offset(1, 1, 1),
                                        line_offset(1, 3),
                                        windows_offset(3)};
  // Change these only together.
  CHECK(kDeviceAbi == 3);
  CHECK(shared == std::vector<std::size_t>{432, 104, 320, 526088, 648, 512, 256, 64, 40, 64, 512, 10368, 1024, 640, 64,
                                           640, 86080, 200832, 724992});
  CHECK(std::vector<std::size_t>{kTileBytes, kTileDataBytes, kPieceTiles, kMostBlocks, kQueueCommands, kMostThreads} ==
        std::vector<std::size_t>{512, 496, 32, 16, 256, 640});
  CHECK(offsetof(ContextsView, abi) == 0);
  CHECK(offsetof(UserKernels, abi) == 0);
}

TEST_CASE("a kernel that is handed another release's view fails the communicator, and touches nothing") {
  Communicator comm{{.log = LogLevel::off}};
  const Contexts contexts = comm.make_contexts({.signals = 1});
  const Window window = comm.make_window(8);
  ContextsView view = contexts.view();
  ++view.abi.version;
  tutti::Context{view, 0}.put_value(Thread{}, WorldRank{0}, window.view().at(0), std::uint8_t{1});
  CHECK(window.bytes()[0] == std::byte{});
  CHECK_THROWS_WITH(comm.check(), says("a kernel of rank 0 was compiled for version 3 of tutti's device ABI"));
}

TEST_CASE("an epilogue of another release is refused, with both versions") {
  Communicator comm{Options{}};
  Call call{};
  float value = 1;
  CHECK_THROWS_WITH(
      run_user_kernel(comm, {77, Device::Platform::host, nullptr, nullptr}, call, &value, &value, 1, 1, DType::f32, {}),
      says("compiled for version 77 of tutti's device ABI") && says("has version 3;"));
}

}  // namespace
}  // namespace tutti::detail
