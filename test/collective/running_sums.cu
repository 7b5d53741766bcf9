#include "test/collective/running_sums.hpp"

void tutti::test::running_sums_on_gpu(Communicator& comm, std::int32_t* data, std::size_t rows, std::size_t width,
                                      Stream stream) {
  running_sums(comm, data, rows, width, stream);
}
