// The dice behind softnic::set_chaos.
//
// A write's luck follows from the seed, its two devices and its place in its queue pair, not from how threads
// interleave.
#pragma once

#include <atomic>

namespace nic {

struct QueuePair;
struct Write;

inline std::atomic<bool> any_chaos = false;

/// All that the hot path pays while chaos is off.
inline bool chaotic() { return any_chaos.load(std::memory_order_relaxed); }

/// How long a write is held up, or takes to be sent again. Mostly 0.
double write_delay_ns(const QueuePair& qp, const Write& write);

/// How late its completion is. Mostly 0.
double ack_delay_ns(const QueuePair& qp, const Write& write);

/// Whether a write's words land out of order.
bool is_scrambled(const QueuePair& receiver, const Write& write);

/// Lands them so, each one whole.
void land_scrambled(const QueuePair& receiver, const Write& write);

/// How long after their sender gave up lingering writes land.
double linger_ns();

void maybe_pause();

}  // namespace nic
