// An epilogue as a user would write it, for any platform.
#pragma once

#include <cstdint>

#include "tutti/epilogue.hpp"

namespace tutti::test {

/// Gives each element its row's number plus the sum of the row up to it. One thread reads what others have written.
struct RunningSums {
  TUTTI_DEVICE void operator()(Rows<std::int32_t> rows) const {
    for (std::size_t row = Block::thread(); row < rows.count; row += Block::threads()) {
      auto sum = static_cast<std::int32_t>(rows.first + row);
      for (std::int32_t* at = rows.data + row * rows.width; at != rows.data + (row + 1) * rows.width; ++at)
        *at = sum += *at;
    }
  }
};

template <class Platform = detail::Native>
void running_sums(Communicator& comm, std::int32_t* data, std::size_t rows, std::size_t width, Stream stream) {
  allreduce_then(comm, data, data, rows, width, RunningSums{}, stream);
}

/// In a build with no GPU, nothing calls it.
[[gnu::weak]] void running_sums_on_gpu(Communicator& comm, std::int32_t* data, std::size_t rows, std::size_t width,
                                       Stream stream);

}  // namespace tutti::test
