// The instantiations that every platform builds, and how a call finds its own.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>

#include "tutti/detail/protocol/call.hpp"
#include "tutti/detail/protocol/group_view.hpp"
#include "tutti/detail/protocol/stage.hpp"
#include "tutti/dtype.hpp"

namespace tutti::detail {

inline constexpr std::size_t kDTypes = std::tuple_size_v<ElementTypes>;

enum class Kernel : std::uint8_t {
  // For each type.
  one_shot,
  two_shot,
  ring,
  reduce_scatter,
  // One for all types.
  allgather,
  allgatherv,
  alltoall,
  broadcast_one_shot,
  broadcast_two_shot,
  count,
  transfer,
  staged,  // empty on a GPU
  scale,
  // For the types of activations.
  norm_one_shot,
  norm_two_shot,
  norm,
  argmax
};
inline constexpr std::size_t kKindsOfKernel = static_cast<std::size_t>(Kernel::argmax) + 1;

constexpr bool is_activation(DType dtype) { return dtype >= DType::f16 && dtype <= DType::f32; }

struct Instance {
  Kernel kernel;
  DType dtype;
  bool any_op;  // or it only sums
  Format format;

  friend bool operator==(const Instance&, const Instance&) = default;
};

constexpr bool can_pack(Kernel kernel) { return kernel < Kernel::count && kernel != Kernel::ring; }

/// The instance that serves a call, if its type has one.
constexpr Instance instance_for(Kernel kernel, DType dtype, bool any_op, Format format) {
  const bool typed = kernel < Kernel::allgather || (kernel > Kernel::scale && is_activation(dtype));
  const DType otherwise = kernel > Kernel::scale ? DType::f16 : DType::i8;
  // A bundle is long enough to hide the choice of an operator.
  if (format != Format::plain) any_op = true;
  return {kernel, typed ? dtype : otherwise, kernel <= Kernel::two_shot ? any_op : kernel < Kernel::allgather, format};
}

constexpr bool has_instance(Kernel kernel, DType dtype, Format format) {
  return format == Format::plain || (can_pack(kernel) && format == packed_format(dtype));
}

inline constexpr std::array kFormats{Format::plain, Format::bf16, Format::f32};
constexpr std::size_t index_of(Format format) { return data_tiles(format) / 4; }

inline constexpr std::size_t kKernels = 6 * kDTypes + 9 + 4 * 3 + 2 * 8;

/// Every instance, and the index of the one for each kind of call.
inline constexpr auto kKernelTable = [] {
  struct {
    std::array<Instance, kKernels> instances;
    std::uint8_t indices[kFormats.size()][kKindsOfKernel][kDTypes][2];
  } all{};
  std::size_t count = 0;
  for (const Format format : kFormats) {
    for (std::size_t kind = 0; kind < kKindsOfKernel; ++kind) {
      for (std::size_t type = 0, first = count; type < kDTypes; ++type) {
        if (!has_instance(static_cast<Kernel>(kind), static_cast<DType>(type), format)) continue;
        for (const bool any_op : {false, true}) {
          const Instance wanted = instance_for(static_cast<Kernel>(kind), static_cast<DType>(type), any_op, format);
          std::size_t index = first;
          while (index != count && all.instances[index] != wanted) ++index;
          if (index == count) all.instances[count++] = wanted;
          all.indices[index_of(format)][kind][type][any_op] = static_cast<std::uint8_t>(index);
        }
      }
    }
  }
  return all;
}();
static_assert(kKernelTable.instances.back().format == kFormats.back());

constexpr std::size_t table_index(Kernel kernel, DType dtype = {}, Op op = Op::sum, Format format = Format::plain) {
  return kKernelTable
      .indices[index_of(format)][static_cast<std::size_t>(kernel)][static_cast<std::size_t>(dtype)][op != Op::sum];
}
constexpr Kernel kernel_at(std::size_t index) { return kKernelTable.instances[index].kernel; }

constexpr bool is_fused_norm(Kernel kernel) {
  return kernel == Kernel::norm_one_shot || kernel == Kernel::norm_two_shot;
}

/// The sizes that a GPU's block may have.
constexpr int fewest_threads(Kernel kernel) { return kernel >= Kernel::transfer ? kFixedThreads : 0; }
constexpr int most_threads(std::size_t index) {
  const auto [kernel, dtype, any_op, format] = kKernelTable.instances[index];
  // A thread holds its 32 values of a bundle several times over.
  if (format != Format::plain) return 256;
  // `kMostThreads` leave each thread 96 registers: too few to take a pack apart into bytes, or to hold the ring's
  // planes.
  const bool is_light =
      kernel >= Kernel::allgather ? kernel < Kernel::count : kernel != Kernel::ring && is_activation(dtype);
  return is_light || is_fused_norm(kernel) ? kMostThreads : kFixedThreads;
}

template <Kernel Which>
constexpr auto call_of() {
  if constexpr (Which == Kernel::count)
    return CountCall{};
  else if constexpr (Which == Kernel::transfer)
    return TransferCall{};
  else if constexpr (Which == Kernel::staged)
    return StagedCall{};
  else if constexpr (Which == Kernel::scale)
    return ScaleCall{};
  else if constexpr (Which == Kernel::norm)
    return LocalNormCall{};
  else
    return std::conditional_t<is_fused_norm(Which), NormCall, Call>{};
}
template <Kernel Which>
using CallOf = decltype(call_of<Which>());

/// Value-initialised, it is an empty call of any kind.
using LargestCall = TransferCall;

}  // namespace tutti::detail
