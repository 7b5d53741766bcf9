#pragma once

#include <cstddef>

#include "tutti/detail/platform/qualifiers.hpp"

namespace tutti::detail {

/// A pack of a slot that a thread asks for now and reads later. A platform specialises this where a load into
/// registers would hold up the work in between.
template <class P, class Value>
class Deferred {
 public:
  TUTTI_DEVICE void ask(const std::byte* from) { value_ = P::template load_slot<Value>(from); }
  TUTTI_DEVICE void set(const Value& value) { value_ = value; }
  TUTTI_DEVICE Value get() const { return value_; }

 private:
  Value value_;
};

}  // namespace tutti::detail
