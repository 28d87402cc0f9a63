// Tests how jobs end under each launcher. The stand-in launcher never ends a task, so under it the
// ranks must end themselves.

#include <csignal>

#include "distributed/launch/launchers.hpp"

using namespace test;
using enum Launcher;

namespace {

void check_cause(Launcher launcher, const std::string& name, const std::string& cause) {
  const Outcome outcome = run(launch(launcher, 4) + scenario(name));
  INFO(name, ": ", outcome.err);
  CHECK(outcome.code != 0);
  CHECK(reports_in(outcome) == Strings{"ranks 0-1, 3 stopped because rank 2 " + cause});
}

/// A running job whose ranks have all printed their process ids.
struct RunningJob {
  RunningJob(Launcher launcher, const std::string& name)
      : process(launch(launcher, 3) + scenario(name)) {
    REQUIRE(eventually([&] { return process.output_so_far().lines().size() == 3; }));
    ranks = process.output_so_far().lines();
  }

  Outcome wait() {
    Outcome outcome = process.wait();
    CHECK(eventually([&] { return std::ranges::all_of(ranks, has_ended); }));
    return outcome;
  }
  bool has_saved() const {
    return std::ranges::count(process.output_so_far().lines(), "saved") == 3;
  }

  Subprocess process;
  Strings ranks;
};

}  // namespace

TEST_CASE("a rank's end ends a launched job, and one line names the cause") {
  for_each_available({LikeSrun, LikeSrunOnNodes, MpirunOnTwoHosts}, [](Launcher launcher) {
    check_cause(launcher, "throw", "failed: bad CSV line 7");
    check_cause(launcher, "busy", "failed: out of luck");
  });
  for_each_available({LikeSrun, LikeSrunOnNodes}, [](Launcher launcher) {
    for (const char* name : {"kill", "busy-kill"})
      check_cause(launcher, name, "was killed, or ended without a word");
  });
  for_each_available({MpirunOnTwoHosts}, [](Launcher launcher) {
    // Open MPI may abort the ranks whose connections break before they can report. It then names
    // the cause itself.
    const Outcome outcome = run(launch(launcher, 4) + scenario("kill"));
    CHECK(outcome.code != 0);
    CHECK_MESSAGE((outcome.err == has("because rank 2 was killed") ||
                   (outcome.err == has("process rank 2 with") && outcome.err == has("signal 9"))),
                  outcome.err);
  });
  for_each_available({Mpirun, Torchrun}, [](Launcher launcher) {
    check_cause(launcher, "throw", "failed: bad CSV line 7");
  });
  check_cause(LikeSrun, "abort", "died of signal 6 (Aborted)");
  check_cause(LikeSrun, "exit3", "exited with code 3");
  check_cause(LikeSrun, "exit0", "was killed, or ended without a word");
}

TEST_CASE("a mismatch, and a rank that returns early, are told once") {
  for_each_available({LikeTorchrun, LikeSrunOnNodes, MpirunOnTwoHosts}, [](Launcher launcher) {
    for (const auto& [name, words] :
         {std::pair{"mismatch", "\n  rank 2: all_reduce(Sum) of float32 [5] at "},
          std::pair{"leave", "rank 2 exited without taking part in barrier"}}) {
      const Outcome outcome = run(launch(launcher, 3) + scenario(name));
      CHECK(outcome.code != 0);
      CHECK(outcome.err == has(words));
      CHECK_MESSAGE(reports_in(outcome).size() == 1, outcome.err);
    }
  });
}

TEST_CASE("a slow rank is no failure, but is named, and ends the job at the timeout") {
  for_each_available({Supervisor, MpirunOnMpi}, [](Launcher launcher) {
    CHECK(run(launch(launcher, 3) + scenario("slow")).code == 0);
    // The timeout also covers MPI's start-up, so it cannot be short.
    const Outcome outcome = run(launch(launcher, 3) + scenario("stuck"), {"LOCKSTEP_TIMEOUT=4"});
    CHECK(outcome.code != 0);
    CHECK(outcome.err == has("rank 1 has waited 2 s for rank 2 in barrier at "));
    CHECK(outcome.err == has("the timeout of 4 s passed while waiting for rank 2 in barrier"));
  });
}

TEST_CASE("no rank outlives the supervisor or the launcher") {
  const auto check = [](Launcher launcher, int signal) {
    RunningJob job(launcher, "forever");
    kill(job.process.pid(), signal);
    const int code = job.wait().code;
    CHECK(code != 0);
    if (launcher == Supervisor) CHECK(code == 128 + signal);
  };
  for_each_available({Supervisor, LikeTorchrun, Mpirun}, [&](Launcher launcher) {
    for (const int signal : {SIGINT, SIGTERM, SIGKILL}) check(launcher, signal);
  });
  for_each_available({Torchrun}, [&](Launcher launcher) { check(launcher, SIGKILL); });
}

TEST_CASE("with a StopRequest, a signal to the launcher or to a rank lets all ranks save") {
  for_each_available({Supervisor, LikeSrun, LikeSrunOnNodes}, [](Launcher launcher) {
    for (const int signal : {SIGINT, SIGTERM}) {
      RunningJob job(launcher, "stop");
      kill(signal == SIGINT ? job.process.pid() : std::stoi(job.ranks[1]), signal);
      const Outcome outcome = job.wait();
      CHECK(job.has_saved());
      CHECK(outcome.code == 128 + signal);
      CHECK(reports_in(outcome).size() == 1);
      CHECK(outcome.err == has("stopped by signal " + std::to_string(signal)));
    }
  });
  for_each_available({MpirunOnTwoHosts, Torchrun}, [](Launcher launcher) {
    RunningJob job(launcher, "stop");
    kill(launcher == Torchrun ? job.process.pid() : std::stoi(job.ranks[1]), SIGTERM);
    CHECK(reports_in(job.wait()) == Strings{"stopped by signal 15 (Terminated)"});
    CHECK(job.has_saved());
  });
}

TEST_CASE("a second signal ends ranks that are slow to stop, and a failure to stop is told") {
  for_each_available({Supervisor, LikeSrun}, [](Launcher launcher) {
    RunningJob slow(launcher, "stop-slowly");
    kill(slow.process.pid(), SIGTERM);
    REQUIRE(eventually([&] { return slow.has_saved(); }));
    // Signals that closely follow the first count as the same request, so keep sending them.
    CHECK(eventually([&] {
      kill(slow.process.pid(), SIGTERM);
      return has_ended(std::to_string(slow.process.pid()));
    }));
    CHECK(slow.wait().code == 128 + SIGTERM);

    RunningJob failing(launcher, "stop-badly");
    kill(failing.process.pid(), SIGTERM);
    const Outcome outcome = failing.wait();
    CHECK(outcome.code == 1);
    CHECK(outcome.err == has("failed: disk full"));
  });
}
