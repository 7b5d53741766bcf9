// Refuses a thread one request for a resource. It replaces operator new, and the linker wraps the system calls.
#pragma once

namespace tutti::test {

enum class Resource {
  none,
  heap,    // operator new
  kernel,  // a socket, a memory file or a mapping
};

/// Refuses this thread's `nth` next request (from 1).
void refuse(Resource resource, int nth);

/// Returns whether the request that was to be refused came.
bool stop_refusing();

long live_allocations();
long live_mapped_bytes();

}  // namespace tutti::test
