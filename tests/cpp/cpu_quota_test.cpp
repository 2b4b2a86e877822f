// The files of control groups, as containers and service managers lay them out.
#include "platform/cpu_quota.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>

namespace treadle::test {
namespace {

class CpuQuota : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& name, const std::string& content) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content << '\n';
  }

  std::filesystem::path root = testing::TempDir() + "treadle_groups" + std::to_string(getpid());
};

TEST_F(CpuQuota, IsNoneWithoutFilesOrALimit) {
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("proc/self/cgroup", "0::/");
  for (const char* content : {"max 100000", "", "100000", "100000 0", "what"}) {
    write("sys/fs/cgroup/cpu.max", content);
    EXPECT_EQ(cpu_quota(root), std::nullopt) << content;
  }
}

TEST_F(CpuQuota, IsRoundedUp) {
  write("proc/self/cgroup", "0::/");
  for (const auto& [quota, cpus] : {std::pair{1000, 1}, {200000, 2}, {250000, 3}}) {
    write("sys/fs/cgroup/cpu.max", std::to_string(quota) + " 100000");
    EXPECT_EQ(cpu_quota(root), cpus);
  }
}

TEST_F(CpuQuota, IsTheLeastOfTheGroupsAboveTheProcess) {
  write("proc/self/cgroup", "0::/pod/web:1");
  write("sys/fs/cgroup/pod/cpu.max", "300000 100000");
  write("sys/fs/cgroup/pod/other/cpu.max", "100000 100000");
  write("sys/fs/cgroup/pod/web:1/cpu.max", "max 100000");
  EXPECT_EQ(cpu_quota(root), 3);
  write("sys/fs/cgroup/pod/web:1/cpu.max", "100000 50000");
  EXPECT_EQ(cpu_quota(root), 2);
}

TEST_F(CpuQuota, IsReadFromVersion1) {
  write("proc/self/cgroup", "5:cpuset:/small\n4:cpu,cpuacct:/docker/abc\n0::/");
  const std::string group = "sys/fs/cgroup/cpu,cpuacct/";
  write(group + "small/cpu.cfs_period_us", "100000");
  write(group + "small/cpu.cfs_quota_us", "100000");
  write(group + "cpu.cfs_period_us", "100000");
  write(group + "cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write(group + "cpu.cfs_quota_us", "400000");
  EXPECT_EQ(cpu_quota(root), 4);
}

}  // namespace
}  // namespace treadle::test
