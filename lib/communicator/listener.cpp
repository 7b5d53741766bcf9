#include "lib/communicator/listener.hpp"

#include <bit>

namespace tutti::detail {
namespace {

/// A kernel that waits says so more often than this.
constexpr auto kForgetAfter = 200ms;

std::uint64_t milliseconds(Time time) {
  return static_cast<std::uint64_t>(std::chrono::floor<std::chrono::milliseconds>(time.time_since_epoch()).count());
}

std::string describe_wait(std::uint64_t word) {
  const auto [kind, peer, context, index, tenths] = std::bit_cast<Awaited>(word);
  if (kind == Awaited::Kind::barrier) return fmt::format("rank {} at barrier {} of context {}", peer, index, context);
  if (kind == Awaited::Kind::queue)
    return fmt::format("rank {} to serve the puts and gets of context {}", peer, context);
  return fmt::format("{} {} of context {}", kind == Awaited::Kind::signal ? "signal" : "counter", index, context);
}

std::string describe(const Complaint& complaint, Seconds timeout) {
  const auto [a, b, c] = complaint.values;
  const auto out_of_range = [&](std::string_view what, std::string_view holder) {
    return fmt::format("used {} {}, but {} has {}", what, static_cast<int>(complaint.values[0]), holder,
                       complaint.values[1]);
  };
  switch (static_cast<Complaint::Kind>(complaint.kind)) {
    case Complaint::Kind::context:
      return out_of_range("context", "its view");
    case Complaint::Kind::peer:
      return out_of_range("rank", "that team");
    case Complaint::Kind::signal:
      return out_of_range("signal", "each context");
    case Complaint::Kind::counter:
      return out_of_range("counter", "each context");
    case Complaint::Kind::barrier:
      return out_of_range("barrier", "each context");
    case Complaint::Kind::bits:
      return fmt::format("compared {} bits in a wait; expected 1 to 64", static_cast<int>(a));
    case Complaint::Kind::reach:
      return fmt::format("addressed rank {}, which is neither local nor on its rail; that needs Reach::full", a);
    case Complaint::Kind::window:
      return "used a window that is not one of this communicator's";
    case Complaint::Kind::range:
      return fmt::format("addressed {} bytes at offset {} of a window of {}", a, b, c);
    case Complaint::Kind::timeout:
      return fmt::format("timed out after {} s waiting for {}. TUTTI_TIMEOUT sets the limit", timeout.count(),
                         describe_wait(a));
    default:
      return "has overwritten the communicator's memory";
  }
}

}  // namespace

std::optional<std::string> Listener::listen(Time now, Seconds timeout) {
  release(head_.timeout_ms, milliseconds(deadline_after(timeout, Time{})));
  release(head_.now_ms, milliseconds(now));

  if (wait_ && now - heard_ > kForgetAfter) wait_.reset(), warned_ = false;
  if (acquire(head_.awaited)) {
    const std::uint64_t word = shared(head_.awaited).exchange(0);
    const Time since = now - std::bit_cast<Awaited>(word).tenths * 100ms;
    // Within the rounding, it may be the same wait.
    if (!wait_ || since < wait_->since + kForgetAfter) wait_ = {describe_wait(word), since}, heard_ = now;
    if (now - since >= kLateAfter && !std::exchange(warned_, true))
      log_.warn("a kernel is still waiting for {} after {} s", wait_->what, kLateAfter.count());
  }

  if (!acquire(head_.complaint.kind)) return std::nullopt;
  return fmt::format("a kernel of rank {} {}", rank_, describe(head_.complaint, timeout));
}

}  // namespace tutti::detail
