#include <cstddef>

#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/fd_server.hpp>

#include "support/subprocess.hpp"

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

TEST_CASE("a descriptor is handed to this user's processes, and to no other's") {
  using detail::os::FdServer;
  const std::string name = "lockstep-test-" + std::to_string(getpid());
  CHECK(FdServer::fetch(name) == std::nullopt);
  const std::unique_ptr<FdServer> server = FdServer::open(name);
  REQUIRE(server != nullptr);
  CHECK(FdServer::open(name) == nullptr);

  // Runs `claim` in a child process while this one serves, and returns its result.
  const auto holds_in_child = [&](const std::function<bool()>& claim) {
    const pid_t child = fork();
    if (child == 0) _exit(claim() ? 0 : 1);
    int status = 1;
    eventually([&] {
      server->serve(STDERR_FILENO);
      return waitpid(child, &status, WNOHANG) == child;
    });
    return status == 0;
  };
  // Connects directly, because `fetch` would refuse another user's server before the server could
  // refuse the client.
  const auto is_answered = [&] {
    sockaddr_un address{AF_UNIX, {}};
    const socklen_t length =
        offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, name.size());
    const int connection = socket(AF_UNIX, SOCK_STREAM, 0);
    char byte = 0;
    return connection >= 0 &&
           connect(connection, reinterpret_cast<sockaddr*>(&address), length) == 0 &&
           read(connection, &byte, 1) == 1;
  };
  CHECK(holds_in_child(is_answered));

  const auto become_nobody = [] { return setuid(65534) == 0; };
  if (geteuid() != 0 || !holds_in_child(become_nobody)) {
    test::skip("another user, since only root can become one");
    return;
  }
  CHECK(holds_in_child([&] { return become_nobody() && !is_answered(); }));
  CHECK(holds_in_child([&] {
    return become_nobody() && error_of([&] { FdServer::fetch(name); }) == has("another user's");
  }));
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
