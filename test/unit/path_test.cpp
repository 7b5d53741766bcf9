#include "lib/network/path.hpp"

#include "support/catch.hpp"
#include "unit/recorder.hpp"

namespace tutti::detail {
namespace {

using Targets = std::vector<std::uint32_t>;

struct TwoFlows {
  Put put(std::uint32_t target, std::size_t bytes, std::uint32_t cell = Put::kNoCell) const {
    return {&memory, memory.region().outbound().first(bytes), target, cell, target};
  }

  RegisteredMemory memory{7, std::make_shared<Region>(8 << 20, 4096)};
  Recorder first, second;
  Path path{first, 0, true};
  PeerTraffic traffic;
  Flow one{path, traffic}, other{path, traffic};
};

TEST_CASE_METHOD(TwoFlows, "a path replays only what follows the last put that is proved to have landed") {
  one.push(put(1, 8, 0)), other.push(put(2, 8)), other.push(put(3, 8, 8)), one.push(put(4, 0, 16), false),
      one.push(put(5, 8, 0));
  first.finish_put();
  path.lose_connection();
  other.push(put(6, 8, 8));
  const std::vector proofs = path.proofs();
  REQUIRE(proofs.size() == 2);
  CHECK((proofs[0].value == 3 && proofs[1].value == 5));

  path.rewind(proofs[0].puts);
  path.resume_on(second, 1);
  CHECK(second.targets == Targets{4, 5, 6});
  CHECK((one.finished() == 1 && other.finished() == 2));
}

TEST_CASE_METHOD(TwoFlows, "a large put keeps no other flow waiting for all of it") {
  one.push(put(0, 8 << 20, 0)), other.push(put(1, 8, 8));
  CHECK(first.targets.size() == 9);
  CHECK(first.targets.back() == 1);
  while (!first.delivered()) first.finish_put(), path.retire();
  CHECK((one.has_delivered() && traffic.by_path[0].bytes.read() == (8 << 20) + 8));
}

TEST_CASE_METHOD(TwoFlows, "puts to a peer that has gone need their data no more, and do not count as delivered") {
  one.push(put(0, 8 << 20, 0));
  path.abandon();
  other.push(put(1, 8, 8));
  CHECK((one.is_idle() && other.is_idle() && !one.has_delivered() && !other.has_delivered()));
}

TEST_CASE_METHOD(TwoFlows, "a put that the peer's machine holds is delivered, and one that was dropped is not") {
  first.is_acknowledged = true;
  one.push(put(0, 8, 0));
  CHECK((one.has_delivered() && !one.is_idle()));
  first.break_off("reset");
  other.push(put(1, 8, 8));
  CHECK(!other.has_delivered());
}

}  // namespace
}  // namespace tutti::detail
