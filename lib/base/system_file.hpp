#pragma once

#include <fstream>
#include <string>

#include "lib/base/error.hpp"

namespace tutti::detail {

/// For a file that may be absent. A lack of descriptors throws, since it must not pass for that.
inline std::ifstream open_if_there(const std::string& path) {
  errno = 0;
  std::ifstream file{path};
  if (!file && (errno == EMFILE || errno == ENFILE)) or_fail(-1, "read " + path);
  return file;
}

}  // namespace tutti::detail
