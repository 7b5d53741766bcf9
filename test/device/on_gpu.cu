#include "lib/runtime/gpu/api.hpp"
#include "test/device/interpreter.hpp"

namespace tutti::test {
namespace {

__global__ void __launch_bounds__(128) run(const TUTTI_GRID_CONSTANT Programs programs) {
  interpret(programs, static_cast<int>(blockIdx.x));
}

}  // namespace

void launch_on_gpu(const Programs& programs, Stream stream) {
  run<<<programs.blocks, dim3{16, 4, 2}, 0, static_cast<TUTTI_GPU(Stream_t)>(stream.handle())>>>(programs);
}

}  // namespace tutti::test
