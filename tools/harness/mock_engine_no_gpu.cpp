// Takes the place of mock_engine_gpu.cpp in a build with no GPU platform.

#include "tools/harness/mock_engine.hpp"
#include "tutti/error.hpp"

namespace tutti::harness {

int count_gpus() { return 0; }
Device gpu_device(int) { return Device::host(); }
std::string gpu_name(int) { return {}; }

std::unique_ptr<MockEngine> make_gpu_engine(int, std::size_t) {
  throw Error("this build of tutti has no GPU platform");
}

}  // namespace tutti::harness
