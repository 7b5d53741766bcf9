// Kernels of an engine's that follow a collective.
#pragma once

#include "tutti/stream.hpp"

namespace tutti::test {

/// Launches two kernels that may each start early. The first lets the second start at once. That one copies `count`
/// words before it waits, trusting that whatever ran before the first has ended, as some of SGLang's do.
void copy_two_kernels_later(const int* from, int* to, int count, Stream stream);

}  // namespace tutti::test
