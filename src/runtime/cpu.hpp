// Which kernels this process runs. Features come from CPUID and getauxval alone.
#pragma once

#include <span>

#include "kernels/kernels.hpp"

namespace treadle {

/// The tables that this CPU and its operating system can run, from `portable` to the best.
std::span<const KernelTable* const> supported_kernels();

/// The best of them that TREADLE_MAX_ISA allows. It never changes.
const KernelTable& active_kernels();

}  // namespace treadle
