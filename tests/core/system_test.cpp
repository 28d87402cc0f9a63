#include <lockstep/core/os/environment.hpp>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

using detail::os::cgroup_core_limit;

TEST_CASE("the core count follows the tightest cgroup quota") {
  const TempFolder root;
  CHECK(cgroup_core_limit(root.path()) == std::nullopt);

  SUBCASE("version 2") {
    root.write("proc/self/cgroup", "0::/jobs/mine\n");
    root.write("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
    CHECK(cgroup_core_limit(root.path()) == std::nullopt);
    root.write("sys/fs/cgroup/jobs/cpu.max", "400000 100000\n");
    CHECK(cgroup_core_limit(root.path()) == 4);
    root.write("sys/fs/cgroup/cpu.max", "50000 100000\n");
    CHECK(cgroup_core_limit(root.path()) == 1);
  }
  SUBCASE("version 1, in a container that sees only its own folder") {
    root.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    CHECK(cgroup_core_limit(root.path()) == std::nullopt);
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "250000\n");
    CHECK(cgroup_core_limit(root.path()) == 2);
  }
}

TEST_CASE("devices are read from text") {
  CHECK(Device("cpu") == Device::cpu());
  CHECK(Device("cuda") == Device::cuda(0));
  CHECK(to_string(Device("cuda:12")) == "cuda:12");
  for (const char* name : {"gpu", "cuda:", "cuda:-1", "cuda:1x", ""}) {
    CHECK_ERROR(Device(name), "is not a device");
  }
  CHECK_ERROR(zeros({1}, {.device = Device::cuda(99)}), "cuda:99 is not available");
  CHECK_ERROR(set_num_threads(0), "0 threads");
}
