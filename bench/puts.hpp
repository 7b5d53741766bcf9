#pragma once

#include <cstddef>

#include "tutti/stream.hpp"
#include "tutti/views.hpp"

namespace tutti::bench {

/// Ranks 0 and 1 take turns at a put with a signal, from the first half of a window into the second.
struct Rally {
  ContextsView contexts;
  WindowView window;
  std::size_t bytes;
  int rounds;
};

void launch(const Rally& rally, Stream stream);

}  // namespace tutti::bench
