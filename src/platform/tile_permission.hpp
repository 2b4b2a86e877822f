#pragma once

namespace treadle {

/// Asks Linux to let all threads of this process and of its forks use AMX's tiles. It refuses if it
/// is older than 5.16, or if a thread's signal stack is too small for them.
bool request_tile_permission();

}  // namespace treadle
