// Each algorithm for a type or two, in the place of the whole table, which takes minutes to compile for each target.

#include "kernels/gpu/kernels.hpp"
#include "kernels/instantiate.hpp"
#include "tutti/detail/platform/entry.hpp"

namespace tutti::detail {

const std::array<const void*, kKernels>& gpu_kernels() {
  static const auto table = make_table<Native>([]<class Which>(Which) -> const void* {
    if constexpr (Which::kDType == DType::bf16 || Which::kDType == DType::i8 || Which::kDType == DType::u8)
      return reinterpret_cast<const void*>(&entry<Which, Which::kThreads, GroupView, typename Which::Arguments>);
    return nullptr;
  });
  return table;
}

}  // namespace tutti::detail
