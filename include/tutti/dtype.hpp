// Element types and reduction operators.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <optional>
#include <tuple>

#include "tutti/detail/platform/minifloat.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the vendors' names
struct __half;
struct __hip_bfloat16;
struct __hip_fp8_e4m3;
struct __hip_fp8_e5m2;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
struct hip_bfloat16;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace tutti {

enum class DType : std::uint8_t { i8, u8, i16, u16, i32, u32, i64, u64, f8e4m3, f8e5m2, f16, bf16, f32, f64 };

/// Storage types that convert explicitly to and from `float`. The fp8 encodings are the Open Compute Project's.
using bf16 = detail::Minifloat<std::uint16_t, 8, 7>;
using f16 = detail::Minifloat<std::uint16_t, 5, 10>;
using f8e4m3 = detail::Minifloat<std::uint8_t, 4, 3>;
using f8e5m2 = detail::Minifloat<std::uint8_t, 5, 2>;

enum class Op : std::uint8_t { sum, prod, min, max, avg };

namespace detail {

/// In DType's order.
using ElementTypes = std::tuple<std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t, std::uint32_t,
                                std::int64_t, std::uint64_t, f8e4m3, f8e5m2, f16, bf16, float, double>;
template <DType Which>
using TypeOf = std::tuple_element_t<static_cast<int>(Which), ElementTypes>;

template <class T, class... Others>
concept OneOf = (std::same_as<T, Others> || ...);

template <class T>
constexpr std::optional<DType> find_dtype() {
  if constexpr (OneOf<T, signed char, short, int, long, long long>) {
    return static_cast<DType>(2 * std::countr_zero(sizeof(T)));
  } else if constexpr (OneOf<T, unsigned char, unsigned short, unsigned, unsigned long, unsigned long long>) {
    return static_cast<DType>(2 * std::countr_zero(sizeof(T)) + 1);
  } else {
    if (OneOf<T, f8e4m3, __nv_fp8_e4m3, __hip_fp8_e4m3>) return DType::f8e4m3;
    if (OneOf<T, f8e5m2, __nv_fp8_e5m2, __hip_fp8_e5m2>) return DType::f8e5m2;
    if (OneOf<T, f16, __half>) return DType::f16;
    if (OneOf<T, bf16, __nv_bfloat16, __hip_bfloat16, hip_bfloat16>) return DType::bf16;
    if (OneOf<T, float>) return DType::f32;
    if (OneOf<T, double>) return DType::f64;
    return std::nullopt;
  }
}

}  // namespace detail

/// A type that collectives take: `float`, `double`, a fixed-width integer, one of the above, or the vendor's like.
template <class T>
concept Element = detail::find_dtype<T>().has_value();

template <Element T>
inline constexpr DType dtype_of = *detail::find_dtype<T>();

}  // namespace tutti
