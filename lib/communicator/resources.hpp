#pragma once

#include <cstddef>
#include <utility>

#include "lib/communicator/group.hpp"
#include "tutti/resources.hpp"

namespace tutti::detail {

// Collective. Each takes two rounds and one flush, whatever is asked for.

Contexts make_contexts(Group& group, const Requirements& requirements);
/// With the host's address for it, if it is the host's.
std::pair<Resource<WindowView>, std::byte*> make_window(Group& group, std::size_t bytes, Memory memory);

}  // namespace tutti::detail
