// The shared tests of collectives and DistributedDataParallel, as a job of processes on each back
// end.

#include "distributed/launchers.hpp"

using namespace test;
using enum Launcher;

TEST_CASE("every back end passes the same tests") {
  for_each_available({Supervisor, MpirunOnMpi, MpirunOnTwoHosts}, [](Launcher launcher) {
    const Outcome outcome =
        run(launch(launcher, 8) +
            Strings{"env", "LOCKSTEP_TEST_JOB=1", program_path("conformance-job"), "--no-colors"});
    CHECK_MESSAGE(outcome.code == 0, outcome.out, outcome.err);
    CHECK(outcome.out == has("Status: SUCCESS"));
    CHECK_FALSE(outcome.out == has("SKIPPED"));
  });
}
