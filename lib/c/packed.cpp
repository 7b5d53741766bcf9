// The calls with all their arguments in one buffer. ctypes takes longer to convert each than a small call takes to run.

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tutti/tutti.h"

namespace tutti::detail {
namespace {

/// A pointer is as wide as a word, and the other types are widened to one.
template <class T>
T unpack_word(const void* words, std::size_t index) {
  using Number = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
  std::conditional_t<std::is_pointer_v<T>, T, Number> word{};
  std::memcpy(static_cast<void*>(&word), static_cast<const std::byte*>(words) + index * 8, 8);
  return static_cast<T>(word);
}

template <class... Arguments>
tutti_status unpack_into(tutti_status (*function)(Arguments...), const void* words) {
  return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    return function(unpack_word<Arguments>(words, Index)...);
  }(std::index_sequence_for<Arguments...>{});
}

template <auto Function>
tutti_status call_packed(const void* words) {
  return unpack_into(Function, words);
}

struct PackedCall {
  std::string_view name;
  tutti_packed_call call;
};

constexpr std::array kPackedCalls{
    PackedCall{"allreduce", call_packed<tutti_allreduce>},
    PackedCall{"allgather_last_dim", call_packed<tutti_allgather_last_dim>},
    PackedCall{"allgatherv", call_packed<tutti_allgatherv>},
    PackedCall{"reduce_scatter", call_packed<tutti_reduce_scatter>},
    PackedCall{"reduce_scatterv", call_packed<tutti_reduce_scatterv>},
    PackedCall{"reduce", call_packed<tutti_reduce>},
    PackedCall{"broadcast", call_packed<tutti_broadcast>},
    PackedCall{"gather", call_packed<tutti_gather>},
    PackedCall{"scatter", call_packed<tutti_scatter>},
    PackedCall{"alltoall", call_packed<tutti_alltoall>},
    PackedCall{"alltoallv", call_packed<tutti_alltoallv>},
    PackedCall{"allreduce_rmsnorm_to", call_packed<tutti_allreduce_rmsnorm_to>},
    PackedCall{"argmax", call_packed<tutti_argmax>},
    PackedCall{"send", call_packed<tutti_send>},
    PackedCall{"recv", call_packed<tutti_recv>},
};

}  // namespace
}  // namespace tutti::detail

tutti_packed_call tutti_packed(const char* name) {
  using tutti::detail::kPackedCalls, tutti::detail::PackedCall;
  const auto* const found = std::ranges::find(kPackedCalls, std::string_view{name ? name : ""}, &PackedCall::name);
  return found == kPackedCalls.end() ? nullptr : found->call;
}
