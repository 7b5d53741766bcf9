#pragma once

#include "tutti/dtype.hpp"
#include "tutti/stream.hpp"

namespace tutti::bench {

inline constexpr int kHidden = 4096;

/// An engine's own residual add and RMS norm of `[rows, kHidden]`, in place.
void launch_norm(bf16* data, bf16* residual, const bf16* weight, int rows, float eps, Stream stream);
void launch_nothing(Stream stream);

}  // namespace tutti::bench
