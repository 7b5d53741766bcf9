// The soak's payloads. Any element of any call can be worked out from its indices, on the host and on the GPU.
#pragma once

#include <cstdint>

#include "tutti/detail/platform/qualifiers.hpp"
#include "tutti/stream.hpp"

namespace tutti::bench::soak {

enum class Kind : std::uint8_t { sum_u32, max_u32, sum_f32, sum_bf16, gather };

/// One rank's part in one call. Buffers are 32-bit words, whatever the kind.
struct Step {
  Kind kind;
  std::uint32_t words;
  int rank, ranks;
  std::uint32_t* in;
  std::uint32_t* out;

  TUTTI_HOST_DEVICE std::uint32_t out_words() const { return kind == Kind::gather ? words * ranks : words; }
};

struct Tally {
  unsigned long long calls, wrong, first_wrong_call;
};

TUTTI_HOST_DEVICE std::uint32_t noise(std::uint64_t call, int rank, std::uint32_t word) {
  const std::uint64_t bits = (call << 24 | static_cast<std::uint64_t>(rank) << 20 | word) * 0x9e3779b97f4a7c15;
  return (bits ^ bits >> 32) * 0xbf58476d1ce4e5b9 >> 32;
}

/// Floats lie between 2^-7 and 2^9 in size, so that sums round, cancel and depend on their order.
TUTTI_HOST_DEVICE std::uint32_t input(Kind kind, std::uint64_t call, int rank, std::uint32_t word) {
  const std::uint32_t bits = noise(call, rank, word);
  if (kind == Kind::sum_f32) return (bits & 0x87ffffff) + 0x3c000000;
  if (kind == Kind::sum_bf16) return (bits & 0x87ff87ff) + 0x3c003c00;
  return bits;
}

/// Adds the fp32 values that `mask` picks from the inputs after a shift, in rank order.
TUTTI_HOST_DEVICE std::uint32_t float_sum(const Step& step, std::uint64_t call, std::uint32_t word, int shift,
                                          std::uint32_t mask) {
  float sum = 0;
  for (int rank = 0; rank < step.ranks; ++rank)
    sum += __builtin_bit_cast(float, input(step.kind, call, rank, word) << shift & mask);
  return __builtin_bit_cast(std::uint32_t, sum);
}

TUTTI_HOST_DEVICE std::uint32_t round_to_bf16(std::uint32_t bits) { return (bits + 0x7fff + (bits >> 16 & 1)) >> 16; }

TUTTI_HOST_DEVICE std::uint32_t expected(const Step& step, std::uint64_t call, std::uint32_t word) {
  if (step.kind == Kind::gather) return input(step.kind, call, static_cast<int>(word / step.words), word % step.words);
  if (step.kind == Kind::sum_f32) return float_sum(step, call, word, 0, ~0U);
  if (step.kind == Kind::sum_bf16)
    return round_to_bf16(float_sum(step, call, word, 0, 0xffff0000)) << 16 |
           round_to_bf16(float_sum(step, call, word, 16, 0xffff0000));
  std::uint32_t result = 0;
  for (int rank = 0; rank < step.ranks; ++rank) {
    const std::uint32_t next = input(step.kind, call, rank, word);
    if (step.kind == Kind::sum_u32) result += next;
    if (step.kind == Kind::max_u32 && next > result) result = next;
  }
  return result;
}

/// Writes every `stride`th word of a call's input.
TUTTI_HOST_DEVICE void fill(const Step& step, std::uint64_t call, std::uint32_t first, std::uint32_t stride) {
  for (std::uint32_t word = first; word < step.words; word += stride)
    step.in[word] = input(step.kind, call, step.rank, word);
}

/// Looks at every `stride`th word of a call's output.
TUTTI_HOST_DEVICE unsigned count_wrong(const Step& step, std::uint64_t call, std::uint32_t first,
                                       std::uint32_t stride) {
  unsigned wrong = 0;
  for (std::uint32_t word = first; word < step.out_words(); word += stride)
    wrong += step.out[word] != expected(step, call, word);
  return wrong;
}

/// Checks and counts the call that `done` made, unless it has no words, and then fills the input of `next`.
void turn_on_gpu(const Step& done, const Step& next, Tally* tally, Stream stream);

}  // namespace tutti::bench::soak
