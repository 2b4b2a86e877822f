// Which kernels this process runs.
#pragma once

#include "kernels/kernels.hpp"

namespace treadle {

/// The best that the CPU runs and TREADLE_MAX_ISA allows. They never change.
const KernelTable& active_kernels();

}  // namespace treadle
