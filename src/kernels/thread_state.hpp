#pragma once

#include <cstddef>

namespace treadle {

/// What kernels change in a thread and its owner gets back: the shapes of AMX's tiles.
struct alignas(64) ThreadState {
  std::byte bytes[64];
};

}  // namespace treadle
