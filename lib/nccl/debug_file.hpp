#pragma once

#include <string_view>

#include "tutti/options.hpp"

namespace tutti::detail::nccl {

/// A logger for NCCL_DEBUG_FILE, in whose name %h stands for the host and %p for the process. A process empties the
/// file once. Warnings and errors also go to standard error. Throws Error if the file cannot be opened.
decltype(Options::logger) log_to_file(std::string_view name);

}  // namespace tutti::detail::nccl
