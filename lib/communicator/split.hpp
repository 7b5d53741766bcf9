#pragma once

#include <functional>
#include <memory>
#include <span>

#include "lib/communicator/group.hpp"

namespace tutti::detail {

/// Changes the options that a new communicator takes from its parent.
using Adjust = std::function<void(Options&)>;

/// Communicator::split. Null for a negative color.
std::shared_ptr<Group> split(Group& parent, int color, int key, const Adjust& adjust = {});

/// Collective over `members` alone, which are ranks of `parent` in their new order.
std::shared_ptr<Group> make_subgroup(Group& parent, std::span<const int> members, const Adjust& adjust = {});

}  // namespace tutti::detail
