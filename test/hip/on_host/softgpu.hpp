// A stand-in for HIP's runtime, so that a machine with no GPU runs the code that drives one. Kernels are the host
// platform's, device memory is a memory file, and a stream does its work only when somebody waits for it. That shows
// the code's logic, and nothing of how a GPU or ROCm behaves.
#pragma once

#include <atomic>
#include <cstddef>

namespace softgpu {

/// What becomes of memory on another device or in another process.
enum class Peers { reached, refused, writes_lost };
inline std::atomic<Peers> peers = Peers::reached;

/// Counts down this thread's calls that make or wait for something, and fails the one that takes it to 0.
inline thread_local int calls_until_failure = 0;
inline bool fails_now() {
  if (calls_until_failure == 0) return false;
  return --calls_until_failure == 0;
}

inline thread_local bool launches_fail = false;

/// As a GB10 does.
inline thread_local bool uses_host_page_tables = false;

/// Allocations, mappings, registrations, streams, events and graphs.
inline std::atomic<int> live_objects = 0;

/// This thread's calls that on a GPU would wait for all its kernels: those that free or unpin memory.
inline thread_local int frees = 0;

/// Whether this is in what the runtime has allocated or mapped.
bool is_device_memory(const void* address);

}  // namespace softgpu
