#include "tools/harness/mock_engine.hpp"

#include <algorithm>
#include <optional>

#include "lib/base/clock.hpp"
#include "lib/base/error.hpp"
#include "lib/base/mapping.hpp"
#include "lib/base/names.hpp"

namespace tutti::harness {
namespace {

class HostEngine final : public MockEngine {
 public:
  explicit HostEngine(std::size_t marks) : marks_(marks) {}

  bool on_gpu() const override { return false; }
  std::span<std::byte> allocate(std::size_t bytes) override {
    return memory_.emplace(std::max<std::size_t>(bytes, 1)).bytes().first(bytes);
  }
  void copy(std::byte* to, std::span<const std::byte> from) override { std::copy_n(from.data(), from.size(), to); }
  Stream stream() override { return {}; }
  void synchronize() override {}
  Work capture(const Work& calls) override { return calls; }
  void mark(std::size_t index) override { marks_.at(index) = detail::Clock::now(); }
  double between(std::size_t first, std::size_t second) override {
    return std::chrono::duration<double, std::micro>{marks_.at(second) - marks_.at(first)}.count();
  }

 private:
  std::optional<detail::Mapping> memory_;
  std::vector<detail::Time> marks_;
};

}  // namespace

std::unique_ptr<MockEngine> make_engine(Device device, std::size_t marks) {
  if (device.platform == Device::Platform::host) return std::make_unique<HostEngine>(marks);
  if (device != gpu_device(device.index))
    detail::fail("this build of tutti has no {} platform", detail::name_of(device.platform));
  return make_gpu_engine(device.index, marks);
}

}  // namespace tutti::harness
