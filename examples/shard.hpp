// One rank's share of a small transformer with generated weights: some heads, some of the MLP, some of the vocabulary.
// Its kernels are as plain as they can be, and know nothing of other ranks.
#pragma once

#include <cmath>
#include <cstdint>

#include "engine.hpp"

using tutti::bf16;

inline constexpr int kLayers = 4, kHeads = 8, kHeadWidth = 32, kHidden = 256, kMlpWidth = 768, kVocabulary = 4099;
inline constexpr int kTokens = 64;

/// Between -1 and 1.
TUTTI_DEVICE float noise(int table, int row, int column) {
  std::uint64_t bits = ((table * 65'537ULL + row) * 65'537 + column + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9;
  return static_cast<float>(bits >> 40) / (1 << 23) - 1;
}

/// The rows or columns of a whole that are one rank's.
struct Part {
  int first, count;
};

struct Matrix {
  struct Generate {
    TUTTI_DEVICE void operator()(int at) const {
      to[at] = bf16{noise(table, in.first + at / out.count, out.first + at % out.count) / 10};
    }
    bf16* to;
    int table;
    Part in, out;
  };

  struct Multiply {
    TUTTI_DEVICE void operator()(int column) const {
      float sum = 0;
      for (int row = 0; row < rows; ++row)
        sum += static_cast<float>(in[row]) * static_cast<float>(weights[row * columns + column]);
      out[column] = bf16{rectifies && sum < 0 ? 0 : sum};
    }
    const bf16 *weights, *in;
    bf16* out;
    int rows, columns;
    bool rectifies;
  };

  Matrix(Engine& engine, int table, Part in, Part out)
      : weights(engine.allocate<bf16>(in.count * out.count)), rows(in.count), columns(out.count) {
    engine.for_each(rows * columns, Generate{weights, table, in, out});
  }
  void apply(Engine& engine, const bf16* in, bf16* out, bool rectifies = false) const {
    engine.for_each(columns, Multiply{weights, in, out, rows, columns, rectifies});
  }

  bf16* weights;
  int rows, columns;
};

class Shard {
 public:
  Shard(Engine& engine, int rank, int size)
      : Shard(engine, [=](int whole, int unit) {
          const int first = whole * rank / size;
          return Part{first * unit, (whole * (rank + 1) / size - first) * unit};
        }) {}

  /// Each leaves this rank's term of a sum in `partial`.
  void attend(int layer, const int* position, const bf16* hidden, bf16* partial) const {
    const Layer& own = layers_[layer];
    own.project.apply(engine_, hidden, projected_);
    engine_.for_each(own.project.columns, Remember{projected_, own.cache, position, own.project.columns});
    engine_.for_each(own.merge.rows, Attend{own.cache, inner_, position, own.project.columns});
    own.merge.apply(engine_, inner_, partial);
  }
  void feed_forward(int layer, const bf16* hidden, bf16* partial) const {
    layers_[layer].up.apply(engine_, hidden, inner_, true);
    layers_[layer].down.apply(engine_, inner_, partial);
  }

  /// Returns how many logits it has written.
  int score(const bf16* hidden, bf16* logits) const { return head_.apply(engine_, hidden, logits), head_.columns; }

  struct Remember {
    TUTTI_DEVICE void operator()(int at) const { cache[*position * stride + at] = projected[at]; }
    const bf16* projected;
    bf16* cache;
    const int* position;
    int stride;
  };

  /// The cache has, for each position and head, a query, a key and a value.
  struct Attend {
    TUTTI_DEVICE void operator()(int at) const {
      const bf16* const head = cache + at / kHeadWidth * 3 * kHeadWidth;
      float sum = 0;
      float weights = 0;
      for (int seen = 0; seen <= *position; ++seen) {
        float score = 0;
        for (int i = 0; i < kHeadWidth; ++i)
          score += static_cast<float>(head[*position * stride + i]) *
                   static_cast<float>(head[seen * stride + kHeadWidth + i]);
        const float weight = expf(score / sqrtf(kHeadWidth));
        sum += weight * static_cast<float>(head[seen * stride + 2 * kHeadWidth + at % kHeadWidth]), weights += weight;
      }
      out[at] = bf16{sum / weights};
    }
    const bf16* cache;
    bf16* out;
    const int* position;
    int stride;
  };

 private:
  struct Layer {
    Matrix project, merge, up, down;
    bf16* cache;
  };

  template <class Share>
  Shard(Engine& engine, Share share)
      : engine_(engine),
        projected_(engine.allocate<bf16>(3 * kHidden)),
        inner_(engine.allocate<bf16>(kMlpWidth)),
        head_(engine, 1, {0, kHidden}, share(kVocabulary, 1)) {
    const Part all{0, kHidden};
    for (int table = 2; table < 2 + 4 * kLayers; table += 4)
      layers_.push_back({{engine, table, all, share(kHeads, 3 * kHeadWidth)},
                         {engine, table + 1, share(kHeads, kHeadWidth), all},
                         {engine, table + 2, all, share(kMlpWidth, 1)},
                         {engine, table + 3, share(kMlpWidth, 1), all},
                         engine.allocate<bf16>(kTokens * 3 * kHidden)});
  }

  Engine& engine_;
  bf16 *projected_, *inner_;
  Matrix head_;
  std::vector<Layer> layers_;
};
