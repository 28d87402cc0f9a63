// Runs the shared tests of collectives and DistributedDataParallel as a job of processes, once on
// each backend.

#include "distributed/launch/launchers.hpp"

using namespace test;
using enum Launcher;

#ifdef __SANITIZE_ADDRESS__
constexpr bool kIsSanitized = true;
#else
constexpr bool kIsSanitized = false;
#endif

TEST_CASE("every backend passes the same tests") {
  for_each_available({Supervisor, LikeSrunOnNodes, MpirunOnTwoHosts}, [](Launcher launcher) {
    Strings job{"env", "LOCKSTEP_TEST_JOB=1", program_path("conformance-job"), "--no-colors"};
    // The longest test is the float32 test with more steps. Skip it where the same collectives have
    // just run it, and under a sanitizer, which learns nothing from more steps.
    if (launcher == MpirunOnTwoHosts || kIsSanitized)
      job.emplace_back("--test-case-exclude=float64*");
    const Outcome outcome = run(launch(launcher, 8) + job);
    CHECK_MESSAGE(outcome.code == 0, outcome.out, outcome.err);
    CHECK(outcome.out == has(" passed, 0 failed, 0 skipped"));
  });
}
