#include "lib/communicator/user_reports.hpp"

#include <bit>

#include "lib/base/shared_word.hpp"
#include "tutti/detail/protocol/abi.hpp"

namespace tutti::detail {
namespace {

/// A kernel that waits says so more often than this.
constexpr auto kForgetAfter = 200ms;

std::uint64_t milliseconds(Time time) {
  return static_cast<std::uint64_t>(std::chrono::floor<std::chrono::milliseconds>(time.time_since_epoch()).count());
}

std::string describe_wait(std::uint64_t word) {
  const auto [kind, peer, context, index, tenths] = std::bit_cast<Wait>(word);
  if (kind == Wait::Kind::barrier) return fmt::format("rank {} at barrier {} of context {}", peer, index, context);
  if (kind == Wait::Kind::queue) return fmt::format("rank {} to serve the puts and gets of context {}", peer, context);
  return fmt::format("{} {} of context {}", kind == Wait::Kind::signal ? "signal" : "counter", index, context);
}

std::string describe(const UsersReport& report, Seconds timeout) {
  const auto [a, b, c] = report.values;
  const auto out_of_range = [&](std::string_view what, std::string_view holder) {
    return fmt::format("used {} {}, but {} has {}", what, static_cast<int>(report.values[0]), holder, report.values[1]);
  };
  switch (static_cast<Fault>(report.fault)) {
    case Fault::context:
      return out_of_range("context", "its view");
    case Fault::peer:
      return out_of_range("rank", "that team");
    case Fault::signal:
      return out_of_range("signal", "each context");
    case Fault::counter:
      return out_of_range("counter", "each context");
    case Fault::barrier:
      return out_of_range("barrier", "each context");
    case Fault::bits:
      return fmt::format("compared {} bits in a wait; expected 1 to 64", static_cast<int>(a));
    case Fault::reach:
      return fmt::format("addressed rank {}, which is neither local nor on its rail; that needs Reach::full", a);
    case Fault::window:
      return "used a window that is not one of this communicator's";
    case Fault::range:
      return fmt::format("addressed {} bytes at offset {} of a window of {}", a, b, c);
    case Fault::timeout:
      return fmt::format("timed out after {} s waiting for {}. TUTTI_TIMEOUT sets the limit", timeout.count(),
                         describe_wait(a));
    default:
      return "has overwritten the communicator's memory";
  }
}

}  // namespace

std::optional<std::string> UserReports::inspect(Time now, Seconds timeout) {
  release(head_.timeout_ms, milliseconds(deadline_after(timeout, Time{})));
  release(head_.now_ms, milliseconds(now));

  if (wait_ && now - heard_ > kForgetAfter) wait_.reset(), has_warned_ = false;
  if (acquire(head_.users_report.wait)) {
    const std::uint64_t word = shared(head_.users_report.wait).exchange(0);
    const Time since = now - std::bit_cast<Wait>(word).tenths * 100ms;
    // Within the rounding, it may be the same wait.
    if (!wait_ || since < wait_->since + kForgetAfter) wait_ = {describe_wait(word), since}, heard_ = now;
    if (now - since >= kLateAfter && !std::exchange(has_warned_, true))
      log_.warn("a kernel is still waiting for {} after {} s", wait_->what, kLateAfter.count());
  }

  if (const std::uint64_t version = acquire(head_.abi_fault))
    return fmt::format("a kernel of rank {} {}", rank_, describe_other_abi(version));
  if (!acquire(head_.users_report.fault)) return std::nullopt;
  return fmt::format("a kernel of rank {} {}", rank_, describe(head_.users_report, timeout));
}

void UserReports::answer_other_abi() const {
  if (acquire(head_.abi_fault) && acquire(head_.abort)) shared(head_.abi_fault).fetch_or(AbiStamp::kHeard);
}

std::string describe_other_abi(std::uint64_t version) {
  return fmt::format(
      "was compiled for version {} of tutti's device ABI, but this library, tutti {}, has version {}; compile it "
      "again with this release's headers",
      version, TUTTI_VERSION, kDeviceAbi);
}

}  // namespace tutti::detail
