#include "lib/transport/copy_queue.hpp"

#include <future>

#include "lib/base/clock.hpp"
#include "lib/base/error.hpp"
#include "support/catch.hpp"
#include "support/fixture.hpp"
#include "tutti/detail/protocol/command.hpp"

namespace tutti::detail {
namespace {

/// Its one copy stays in flight until the test ends it.
struct HeldEngine final : CopyEngine {
  void start(std::byte*, std::span<const std::byte>) override {}
  void wait() override {
    awaited.set_value();
    if (!lands.get_future().get()) fail("the GPU has gone");
  }

  std::promise<void> awaited;
  std::promise<bool> lands;
};

TEST_CASE("a copy's signal and counter wait until it has landed, and never come if it fails") {
  const bool lands = GENERATE(true, false);
  std::array<std::byte, 8> memory{};
  DeviceComm comm{};
  comm.inbound[0] = comm.inbound[1] = memory.data();
  std::uint64_t cell = 0;
  auto owner = std::make_unique<HeldEngine>();
  HeldEngine& engine = *owner;
  const std::future awaited = engine.awaited.get_future();
  CopyQueue queue{std::move(owner), comm, 0, 1};

  const std::uint64_t number = queue.push({.bytes = 8}, &cell, 7);
  CHECK(awaited.wait_for(30s) == std::future_status::ready);
  CHECK(cell == 0);
  CHECK(queue.finished() < number);

  engine.lands.set_value(lands);
  const auto finish = [&] { test::await("the copy finishes", [&] { return queue.finished() >= number; }, 30s); };
  if (lands) {
    finish();
  } else {
    CHECK_THROWS_WITH(finish(), "its copy queue to rank 1 broke: the GPU has gone");
  }
  CHECK(cell == (lands ? 7U : 0U));
}

}  // namespace
}  // namespace tutti::detail
