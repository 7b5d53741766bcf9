#include "lib/base/log.hpp"

#include <future>

#include "support/fixture.hpp"

namespace tutti::detail {
namespace {

TEST_CASE("a queued log never blocks, and counts the lines that it drops") {
  std::promise<void> unblock;
  const std::shared_future unblocked = unblock.get_future().share();
  std::vector<std::string> lines;
  const Log log = Log{
      3, LogLevel::warn, [&](LogLevel, std::string_view line) {
        unblocked.wait(), lines.emplace_back(line);
      }}.queued();
  for (int line = 0; line < 300; ++line) log.warn("{}", line);
  log.error("the cause");
  unblock.set_value();
  log.release_logger();
  REQUIRE(lines.size() == 258);
  CHECK(lines[255] == "tutti[3]: warning: 255");
  CHECK(lines[256] == "tutti[3]: error: the cause");
  CHECK(lines[257] == "tutti[3]: warning: 44 lines were dropped while the log was blocked");

  const test::CapturedLog standard_error;
  log.warn("later"), log.flush();
  CHECK(standard_error.text() == "tutti[3]: warning: later\n");
}

}  // namespace
}  // namespace tutti::detail
