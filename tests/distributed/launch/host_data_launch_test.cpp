// `load_once_per_host`, with ranks that are processes. This program is also the job.

#include <cstdio>
#include <cstdlib>

#include "launchers.hpp"

using namespace lockstep;
using namespace test;

namespace {

void load_and_print(dist::ProcessGroup& world) {
  const dist::HostData shared = dist::load_once_per_host(world, "data", [] {
    std::puts("loading");
    return dist::HostData{{{"x", arange(1001)}}};
  });
  std::printf("sum %.0f\n", shared.tensors.at("x").sum().item());
}

}  // namespace

TEST_CASE("each host loads once under every launcher") {
  if (std::getenv("IS_THE_JOB") != nullptr) {
    CHECK(dist::run({.device = DeviceType::CPU}, load_and_print) == 0);
    return;
  }
  using enum Launcher;
  for_each_available(
      {Supervisor, LikeTorchrun, Torchrun, Mpirun, MpirunOnTwoHosts}, [](Launcher launcher) {
        const Outcome outcome = run(
            launch(launcher, 3) +
            Strings{"env", "IS_THE_JOB=1", program_path("test-host-data-launched"), "--minimal"});
        CHECK_MESSAGE(outcome.code == 0, outcome.err);
        const Strings lines = outcome.out.lines();
        CHECK(std::ranges::count(lines, "loading") == (launcher == MpirunOnTwoHosts ? 2 : 1));
        CHECK(std::ranges::count(lines, "sum 500500") == 3);
      });
}
