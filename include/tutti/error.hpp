#pragma once

#include <stdexcept>

#include "tutti/detail/platform/qualifiers.hpp"

namespace tutti {

/// What tutti throws. The message names the rank or value at fault, and the cause.
class TUTTI_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tutti
