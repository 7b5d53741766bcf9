// The library does not link HIP's runtime. PyTorch brings a copy of its own, and a second one beside it would know
// none of its streams or memory. So the first call binds to the copy that is loaded by then, or else loads the
// system's.
#pragma once

#include <functional>

namespace tutti::detail::hip {

/// The runtime's function of that name. Null if there is none, or no runtime; a later call then looks again.
void* find(const char* name) noexcept;

/// Why `find` last gave this thread null. Empty if it never did.
const char* why_missing() noexcept;

/// Runs `step` as soon as a runtime is bound, before any other thread can use that. It does not bind one.
void when_bound(std::function<void()> step);

}  // namespace tutti::detail::hip
