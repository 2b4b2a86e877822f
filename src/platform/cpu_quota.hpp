#pragma once

#include <filesystem>
#include <optional>

namespace treadle {

/// How many CPUs' time the process's control groups allow it, rounded up. None if they set no
/// limit, or cannot be read. `root` is the folder that holds proc and sys.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace treadle
