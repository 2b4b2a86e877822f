#pragma once

#include <cstdint>

namespace treadle {

/// A set of the bits below.
using CpuFeatures = std::uint32_t;

namespace feature {

inline constexpr CpuFeatures avx2 = 1 << 0;    ///< With FMA and F16C.
inline constexpr CpuFeatures avx512 = 1 << 1;  ///< F, BW, DQ and VL.
inline constexpr CpuFeatures avx512_bf16 = 1 << 2;
inline constexpr CpuFeatures neon = 1 << 3;
inline constexpr CpuFeatures neon_bf16 = 1 << 4;
inline constexpr CpuFeatures avx_vnni = 1 << 5;
inline constexpr CpuFeatures avx512_vnni = 1 << 6;
inline constexpr CpuFeatures neon_dot = 1 << 7;
inline constexpr CpuFeatures neon_i8mm = 1 << 8;
inline constexpr CpuFeatures amx = 1 << 9;  ///< TILE, BF16 and INT8. It also takes a permission.

/// On AMD's cores, conversions do not compete with multiply-adds.
inline constexpr CpuFeatures conversion_pipes = 1 << 10;
/// From Zen 5 on, the hardware streams from L3 faster than software prefetching does.
inline constexpr CpuFeatures fast_l3 = 1 << 11;
/// Those that are no instructions.
inline constexpr CpuFeatures traits = conversion_pipes | fast_l3;

}  // namespace feature

/// What this CPU has and its operating system allows, by CPUID or getauxval alone.
CpuFeatures detect_cpu_features();

}  // namespace treadle
