// A mixture of experts' dispatch: each token goes to the rank that holds its expert. tutti run -n 4 -- dispatch
#include <cstdio>

#include "launch.hpp"

namespace {

constexpr int kTokens = 32;

struct Token {
  int expert;
  float hidden[255];
};

/// The window. Each sender has an inbox of its own, so nobody needs to agree on places.
struct Buffers {
  Token tokens[kTokens];
  int counts[16];
  Token inboxes[16][kTokens];
};

/// Block b serves rank b, on a context of its own.
struct Dispatch {
  TUTTI_DEVICE void operator()(int peer) const {
    const tutti::Context context{contexts, peer};
    const tutti::WorldRank to{peer};
    const std::size_t me = contexts.world.rank.value;
    const auto& own = *reinterpret_cast<const Buffers*>(window.data);
    int count = 0;
    for (std::size_t token = 0; token < kTokens; ++token) {
      if (own.tokens[token].expert % contexts.world.size != peer) continue;
      const std::size_t inbox = offsetof(Buffers, inboxes) + (me * kTokens + count++) * sizeof(Token);
      context.put(tutti::Block{}, to, window.at(inbox), window.at(token * sizeof(Token)), sizeof(Token));
    }
    // The signal follows all of the context's puts, so one is enough.
    const tutti::Signal sent{0};
    context.put_value(tutti::Block{}, to, window.at(offsetof(Buffers, counts) + me * sizeof count), count, sent);
    // Every sender reaches this rank on the context of this rank's number. check() will tell of a failure.
    if (peer == contexts.world.rank.value && !context.wait_for_more(tutti::Block{}, sent, contexts.world.size)) return;
  }

  tutti::ContextsView contexts;
  tutti::WindowView window;
};

int expert_of(int rank, int token) { return (7 * rank + token * token + token / 3) % 64; }

}  // namespace

int main() try {
  tutti::Options options = tutti::Options::from_env();
  options.device = use_device(options.rank);
  tutti::Communicator comm{options};
  const tutti::Contexts contexts = comm.make_contexts({.contexts = comm.size(), .signals = 1});
  const tutti::Window window = comm.make_window(sizeof(Buffers));
  auto& buffers = *reinterpret_cast<Buffers*>(window.bytes().data());
  for (int token = 0; token < kTokens; ++token)
    buffers.tokens[token] = {expert_of(comm.rank(), token), {static_cast<float>(token)}};

  launch_and_wait(comm.size(), Dispatch{contexts.view(), window.view()});
  comm.check();

  int received = 0;
  for (int sender = 0; sender < comm.size(); ++sender) {
    int count = 0;
    for (int token = 0; token < kTokens; ++token)
      if (expert_of(sender, token) % comm.size() == comm.rank() &&
          buffers.inboxes[sender][count++].hidden[0] != static_cast<float>(token))
        throw tutti::Error("a token is wrong");
    if (count != buffers.counts[sender]) throw tutti::Error("a count is wrong");
    received += count;
  }
  std::printf("rank %d received %d tokens\n", comm.rank(), received);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
