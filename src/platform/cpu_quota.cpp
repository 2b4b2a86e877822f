#include "platform/cpu_quota.hpp"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>
#include <string>

namespace treadle {
namespace {

constexpr std::int64_t no_quota = std::numeric_limits<int>::max();

/// Without a limit, the quota is "max" in version 2 and -1 in version 1.
std::int64_t quota_of_group(const std::filesystem::path& folder, bool is_version_2) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (is_version_2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : no_quota;
}

/// Every group above the process's limits it too. A container may see only its own, as the topmost.
std::int64_t quota_down_to(const std::filesystem::path& group, std::filesystem::path folder,
                           bool is_version_2) {
  std::int64_t least = quota_of_group(folder, is_version_2);
  for (const std::filesystem::path& name : group.relative_path()) {
    if (name == "..") return no_quota;  // The process is outside the groups that it can see.
    folder /= name;
    least = std::min(least, quota_of_group(folder, is_version_2));
  }
  return least;
}

}  // namespace

std::optional<int> cpu_quota(const std::filesystem::path& root) {
  const std::filesystem::path mounts = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  std::int64_t least = no_quota;
  for (std::string number, controllers, group; std::getline(groups, number, ':') &&
                                               std::getline(groups, controllers, ':') &&
                                               std::getline(groups, group);) {
    if (controllers.empty()) {
      least = std::min(least, quota_down_to(group, mounts, true));
    } else if (("," + controllers + ",").find(",cpu,") != std::string::npos) {
      least = std::min({least, quota_down_to(group, mounts / controllers, false),
                        quota_down_to(group, mounts / "cpu", false)});
    }
  }
  return least < no_quota ? std::optional(static_cast<int>(least)) : std::nullopt;
}

}  // namespace treadle
