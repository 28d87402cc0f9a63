// Jobs inside a program that keeps its own main.

#include "distributed/launch/launchers.hpp"

using namespace test;
using enum Launcher;

namespace {

Outcome own_main(const Strings& launcher, const std::string& scenario) {
  return run(launcher + Strings{program_path("own-main"), scenario});
}

}  // namespace

TEST_CASE("dist::init joins any launcher's job, and the program goes on after it") {
  CHECK(own_main({}, "twice").out == "sum 1\nsum 1\nafter\n");
  for_each_available({Supervisor, LikeTorchrun, LikeSrun, MpirunOnMpi}, [](Launcher launcher) {
    const Outcome outcome = own_main(launch(launcher, 2), "once");
    CHECK_MESSAGE(outcome.code == 0, outcome.err);
    CHECK(sorted_lines(outcome.out) == Strings{"after", "after", "sum 3", "sum 3"});
    const Outcome as_static = own_main(launch(launcher, 2), "static");
    CHECK_MESSAGE(as_static.code == 0, as_static.err);
  });
}

TEST_CASE("a process may be in one job after another, but not in two") {
  const Outcome twice = own_main(launch(LikeSrun, 2), "twice");
  CHECK_MESSAGE(twice.code == 0, twice.err);
  CHECK(sorted_lines(twice.out) == Strings{"after", "after", "sum 3", "sum 3", "sum 3", "sum 3"});
  CHECK(own_main({}, "nested").err == has("in a job already"));
  CHECK(own_main(launch(Supervisor, 2), "twice").err == has("only a process's first job"));
}

TEST_CASE("a rank that leaves the job's scope early does not leave the others waiting") {
  for_each_available({Supervisor, LikeSrun}, [](Launcher launcher) {
    const Outcome thrown = own_main(launch(launcher, 2), "throw");
    CHECK(thrown.code != 0);
    CHECK(thrown.err == has("caught: the solver diverged"));
    CHECK(thrown.err == has("rank 1 failed"));
    const Outcome left = own_main(launch(launcher, 2), "leave");
    CHECK(left.code != 0);
    CHECK(left.err == has("rank 1"));
  });
}

TEST_CASE("an MPI solver trains on its own buffers and its own sub-communicator") {
  if (!is_available(MpirunOnMpi)) return;
  for_each_available({Mpirun, MpirunOnMpi, MpirunOnTwoHosts}, [](Launcher launcher) {
    const Outcome outcome = run(launch(launcher, 4) + Strings{program_path("own-mpi")});
    CHECK_MESSAGE(outcome.code == 0, outcome.err);
    CHECK(sorted_lines(outcome.out) ==
          Strings{"rank 0 of 3 learned 0.20 0.50 0.20", "rank 1 of 3 learned 0.20 0.50 0.20",
                  "rank 2 of 3 learned 0.20 0.50 0.20", "then 4 ranks"});
  });
}
