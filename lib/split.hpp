#pragma once

#include <memory>
#include <span>

#include "lib/core.hpp"

namespace tutti::detail {

/// Communicator::split. Null for a negative color.
std::shared_ptr<Core> split(Core& parent, int color, int key);

/// Collective over `members` alone, which are ranks of `parent` in their new order.
std::shared_ptr<Core> make_subgroup(Core& parent, std::span<const int> members);

}  // namespace tutti::detail
