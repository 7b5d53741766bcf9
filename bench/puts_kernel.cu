#include "bench/puts.hpp"
#include "tutti/device.hpp"

namespace tutti::bench {
namespace {

__global__ void play(const TUTTI_GRID_CONSTANT Rally rally) {
  const Context context{rally.contexts, 0};
  const Signal ball{0};
  const bool serves = rally.contexts.world.rank.value == 0;
  for (int round = 0; round < rally.rounds; ++round) {
    if (!serves && !context.wait_for_more(Block{}, ball)) return;
    context.put(Block{}, WorldRank{serves ? 1 : 0}, rally.window.at(rally.bytes), rally.window.at(0), rally.bytes,
                ball);
    if (serves && !context.wait_for_more(Block{}, ball)) return;
  }
}

}  // namespace

void launch(const Rally& rally, Stream stream) {
  play<<<1, 512, 0, static_cast<cudaStream_t>(stream.handle())>>>(rally);
}

}  // namespace tutti::bench
