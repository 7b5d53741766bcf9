#include "lib/runtime/runtime.hpp"

#include "lib/base/error.hpp"
#include "lib/base/names.hpp"
#include "lib/base/standard_streams.hpp"

namespace tutti::detail {

std::unique_ptr<Runtime> make_runtime(Device device, std::uint64_t first_position) {
  if (device.platform == Device::Platform::host) return make_host_runtime(first_position);
#ifdef TUTTI_WITH_GPU
  if (device.platform == gpu_platform()) return make_gpu_runtime(device.index, first_position);
#endif
  fail("device {0}:{1} is unknown: this build of tutti has no {0} platform", name_of(device.platform), device.index);
}

std::optional<Device::Platform> built_gpu_platform() {
#ifdef TUTTI_WITH_GPU
  return gpu_platform();
#else
  return std::nullopt;
#endif
}

Device current_gpu() {
#ifdef TUTTI_WITH_GPU
  reserve_standard_streams();  // from the driver, which this may start
  return {gpu_platform(), current_gpu_index()};
#else
  fail("this build of tutti has no GPU platform");
#endif
}

std::shared_ptr<void> allocate_on([[maybe_unused]] Device device, std::size_t bytes) {
#ifdef TUTTI_WITH_GPU
  if (device != Device::host()) return allocate_on_gpu(device.index, bytes);
#endif
  return std::make_unique<std::byte[]>(bytes);
}

}  // namespace tutti::detail
