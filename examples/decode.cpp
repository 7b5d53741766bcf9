// Tensor-parallel decoding. A step is recorded once, as a graph on a GPU, and replayed for each token.
// Start it with: tutti run -n 2 -- ./decode

#include <algorithm>
#include <chrono>
#include <iostream>

#include "shard.hpp"

namespace {

struct Embed {
  TUTTI_DEVICE void operator()(int at) const {
    residual[at] = hidden[at] = bf16{noise(0, static_cast<int>(*token), at) + noise(-1, *position, at)};
    weight[at] = bf16{1 + noise(-2, 0, at) / 4};
  }
  const std::int64_t* token;
  const int* position;
  bf16 *hidden, *residual, *weight;
};

struct Advance {
  TUTTI_DEVICE void operator()(int) const { text[*position] = *token, *position = (*position + 1) % kTokens; }
  const std::int64_t* token;
  int* position;
  std::int64_t* text;
};

/// What an all-reduce does, for terms that lie side by side.
struct SumInOrder {
  TUTTI_DEVICE void operator()(int at) const {
    auto sum = static_cast<float>(terms[at]);
    for (int term = 1; term < count; ++term) sum += static_cast<float>(terms[term * kHidden + at]);
    terms[at] = bf16{sum};
  }
  bf16* terms;
  int count;
};

/// Decodes with `count` of a model's `size` shards: a rank has one, and the reference has all, on a single rank.
class Decoder {
 public:
  Decoder(tutti::Communicator& comm, int first, int count, int size) : comm_(comm) {
    for (int shard = first; shard < first + count; ++shard) shards_.emplace_back(engine_, shard, size);
    partial_ = engine_.allocate<bf16>(count * kHidden);
  }

  void step() {
    engine_.for_each(kHidden, Embed{token_, position_, hidden_, residual_, weight_});
    for (int layer = 0; layer < kLayers; ++layer) {
      sum_and_norm([&](const Shard& shard, bf16* partial) { shard.attend(layer, position_, hidden_, partial); });
      sum_and_norm([&](const Shard& shard, bf16* partial) { shard.feed_forward(layer, hidden_, partial); });
    }
    vocabulary_ = 0;
    for (const Shard& shard : shards_) vocabulary_ += shard.score(hidden_, logits_ + vocabulary_);
    // Each rank passes the width of its own part of the vocabulary.
    comm_.argmax(logits_, token_, 1, vocabulary_, engine_.stream());
    engine_.for_each(1, Advance{token_, position_, text_});
  }

  /// The seconds that a token takes.
  double run() {
    const auto replay = engine_.record([this] { step(); });
    comm_.barrier(engine_.stream()), text();
    const auto start = std::chrono::steady_clock::now();
    for (int token = 0; token < kTokens; ++token) replay();
    text();
    return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count() / kTokens;
  }

  std::vector<std::int64_t> text() {
    std::vector tokens = engine_.read(text_, kTokens);
    comm_.check();  // a replay has no other way to report a failure
    return tokens;
  }

 private:
  template <class Half>
  void sum_and_norm(Half half) {
    const auto count = static_cast<int>(shards_.size());
    for (int shard = 0; shard < count; ++shard) half(shards_[shard], partial_ + shard * kHidden);
    if (count > 1) engine_.for_each(kHidden, SumInOrder{partial_, count});
    comm_.allreduce_rmsnorm(partial_, hidden_, residual_, weight_, 1, kHidden, {.eps = 1e-5F}, engine_.stream());
  }

  tutti::Communicator& comm_;
  Engine engine_;
  std::vector<Shard> shards_;
  bf16* partial_;
  bf16* hidden_ = engine_.allocate<bf16>(kHidden);
  bf16* residual_ = engine_.allocate<bf16>(kHidden);
  bf16* weight_ = engine_.allocate<bf16>(kHidden);
  bf16* logits_ = engine_.allocate<bf16>(kVocabulary);
  std::int64_t* token_ = engine_.allocate<std::int64_t>(1);
  std::int64_t* text_ = engine_.allocate<std::int64_t>(kTokens);
  int* position_ = engine_.allocate<int>(1);
  int vocabulary_ = 0;
};

}  // namespace

int main() try {
  tutti::Options options = tutti::Options::from_env();
  options.device = use_device(options.rank);
  tutti::Communicator comm{options};

  Decoder decoder{comm, comm.rank(), 1, comm.size()};
  const double seconds = decoder.run();
  const std::vector text = decoder.text();

  // What the same work gains with no peers is the time that went on communicating.
  tutti::Communicator alone{{.device = options.device}};
  const double communicating = std::max(seconds - Decoder{alone, comm.rank(), 1, comm.size()}.run(), 0.0);
  comm.barrier();

  Decoder reference{alone, 0, comm.size(), comm.size()};
  reference.run();
  if (text != reference.text()) throw std::runtime_error("the tokens are not the reference's");

  if (comm.rank() != 0) return 0;
  for (const std::int64_t token : text) std::cout << token << ' ';
  std::cout << "\nThese equal the reference's. " << std::lround(1 / seconds) << " tokens a second, "
            << std::round(1000 * communicating / seconds) / 10 << "% of the time communicating\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
