// Conversions and the documented corners of arithmetic, against literal values.

#include <bit>
#include <cfenv>
#include <cmath>
#include <cstring>

#include "support/script.hpp"
#include "tools/harness/payload.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <fpu_control.h>
#endif

namespace tutti::test {
namespace {

template <class T>
std::uint64_t bits(T value) {
  std::uint64_t all = 0;
  std::memcpy(&all, &value, sizeof value);
  return all;
}

static_assert(dtype_of<long long> == DType::i64 && dtype_of<std::uint8_t> == DType::u8);
static_assert(dtype_of<__half> == DType::f16 && dtype_of<__nv_bfloat16> == DType::bf16);
static_assert(!Element<bool> && !Element<char> && !Element<void> && !Element<long double>);
static_assert(!std::is_convertible_v<float, bf16> && !std::is_convertible_v<bf16, float>);
static_assert(std::is_convertible_v<CUstream_st*, Stream> && !std::is_convertible_v<int*, Stream>);

TEMPLATE_TEST_CASE("narrow floats convert as the reference does, at and around every value and tie", "", bf16, f16,
                   f8e4m3, f8e5m2) {
  using Bits = std::conditional_t<sizeof(TestType) == 1, std::uint8_t, std::uint16_t>;
  constexpr DType kType = dtype_of<TestType>;
  std::vector<float> wrong;
  for (std::uint64_t code = 0; code >> 8 * sizeof(Bits) == 0; ++code) {
    const auto value = static_cast<float>(harness::decode(kType, code));
    const auto widened = static_cast<float>(std::bit_cast<TestType>(static_cast<Bits>(code)));
    if (std::isnan(value) ? !std::isnan(widened) : bits(widened) != bits(value)) wrong.push_back(value);
    const auto step = static_cast<float>(harness::decode(kType, code) - harness::decode(kType, code - 1));
    for (const float centre : {value, value - step / 2, value + step / 2, value * 4})
      for (const float near : {std::nextafter(centre, -INFINITY), centre, std::nextafter(centre, INFINITY)})
        if (bits(TestType{near}) != harness::encode(kType, near)) wrong.push_back(near);
  }
  CHECK(wrong == std::vector<float>{});
}

struct Corner {
  DType dtype;
  Op op;
  std::vector<std::uint64_t> by_rank;
  std::uint64_t result;
};

void check_corner(const Corner& corner, const std::function<void()>& prepare = [] {}) {
  CAPTURE(detail::name_of(corner.dtype), detail::name_of(corner.op), corner.by_rank);
  const std::uint64_t mask = ~std::uint64_t{0} >> (64 - 8 * detail::size_of(corner.dtype));
  CHECK((harness::reduce(corner.dtype, corner.op, corner.by_rank) & mask) == corner.result);
  std::vector<std::uint64_t> results(corner.by_rank.size());
  run_ranks(static_cast<int>(results.size()), [&](Rank& rank) {
    Communicator comm{rank.options};
    prepare();
    comm.allreduce(&corner.by_rank[rank.index()], &results[rank.index()], 1, corner.dtype, corner.op);
  });
  CHECK(results == std::vector(results.size(), corner.result));
}

TEST_CASE("the documented corners hold") {
  const std::vector<Corner> corners{
      // Rank order, in fp32, rounded once.
      {DType::f32, Op::sum, {bits(1e30F), bits(-1e30F), bits(1.0F)}, bits(1.0F)},
      {DType::f32, Op::sum, {bits(1.0F), bits(1e30F), bits(-1e30F)}, bits(0.0F)},
      {DType::f64, Op::sum, {bits(1.0), bits(1e-12)}, bits(1.0 + 1e-12)},
      {DType::bf16, Op::sum, {0x4380, 0x3f80, 0x3f80}, 0x4381},  // 256 + 1 + 1
      {DType::bf16, Op::sum, {0x4380, 0x3f80}, 0x4380},          // ties go to even
      {DType::bf16, Op::sum, {0x4381, 0x3f80}, 0x4382},
      {DType::f16, Op::avg, {0x7bff, 0x7bff}, 0x7bff},
      // Subnormals and zeros.
      {DType::f32, Op::sum, {1, 2}, 3},
      {DType::bf16, Op::sum, {0x8000, 0x8000}, 0x8000},
      {DType::f16, Op::min, {0x0000, 0x8000}, 0x8000},
      {DType::f16, Op::max, {0x8000, 0x0000}, 0x0000},
      // One NaN, which wins.
      {DType::f32, Op::sum, {0x7f800000, 0xff800000}, 0x7fffffff},
      {DType::f16, Op::max, {0xfe01, 0x7c00}, 0x7fff},
      {DType::bf16, Op::min, {0xff80, 0x7f81}, 0x7fff},
      {DType::f64, Op::sum, {0xfff0000000000001}, 0x7fffffffffffffff},
      {DType::f8e4m3, Op::prod, {0xff, 0x38}, 0x7f},
      // Overflow.
      {DType::f16, Op::sum, {0x7bff, 0x7bff}, 0x7c00},
      {DType::f8e4m3, Op::sum, {0xfe, 0xfe}, 0xfe},
      {DType::f8e5m2, Op::sum, {0x7b, 0x7b}, 0x7b},
      {DType::f8e5m2, Op::sum, {0x7c, 0x3c}, 0x7c},
      // Integers wrap, and their mean is the wrapped sum's, towards zero.
      {DType::i8, Op::sum, {127, 1}, 0x80},
      {DType::i8, Op::min, {0x80, 1}, 0x80},
      {DType::u8, Op::min, {0x80, 1}, 1},
      {DType::i32, Op::avg, {0xfffffffc, 1}, 0xffffffff},
      {DType::u8, Op::avg, {200, 100}, 22},
  };
  for (const Corner& corner : corners) check_corner(corner);
}

TEST_CASE("the caller's floating-point mode changes no bit") {
  const auto flush_and_round_up = [] {
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040);
#else
    fpu_control_t mode = 0;
    _FPU_GETCW(mode);
    _FPU_SETCW(mode | 1 << 24);
#endif
  };
  check_corner({DType::f32, Op::sum, {1, 2}, 3}, flush_and_round_up);
  check_corner({DType::f32, Op::sum, {bits(1.0F), bits(1e-20F)}, bits(1.0F)}, flush_and_round_up);
}

}  // namespace
}  // namespace tutti::test
