// Jobs that start their ranks again after a failure.

#include <csignal>

#include <lockstep/distributed/launch/restarts.hpp>

#include "distributed/launch/launchers.hpp"

using namespace lockstep;
using namespace test;
using enum Launcher;

namespace {

/// Runs the scenario "faults", and returns how it ended.
Outcome run_with(const Strings& start, int max_restarts, const Strings& faults) {
  const TempFolder folder;
  return run(start + scenario("faults") + Strings{folder.path(), std::to_string(max_restarts)} +
             faults);
}

int restarts_in(const Outcome& outcome) {
  return static_cast<int>(std::ranges::count_if(outcome.err.lines(), [](const std::string& line) {
    return Text{line} == has("starting the ranks again");
  }));
}

void for_each_restarter(const std::function<void(const Strings& start)>& body) {
  body(launch(Supervisor, 1));
  for_each_available({Supervisor, LikeSrun, LikeSrunOnNodes},
                     [&](Launcher launcher) { body(launch(launcher, 4)); });
}

}  // namespace

TEST_CASE("after kills, a crash and exceptions, a job ends with the bits of an unbroken run") {
  for_each_restarter([](const Strings& start) {
    const Outcome unbroken = run_with(start, 0, {});
    REQUIRE(unbroken.out == has("each sample was used 1 to 1 times"));
    // The first kill finds only the folder of the best model written. A kill may come twice at one
    // step, and an exception at two steps.
    const Outcome outcome =
        run_with(start, 6, {"kill@2", "kill@5", "kill@5", "abort@6", "throw@9", "throw@10"});
    CHECK_MESSAGE(outcome.code == 0, outcome.err);
    CHECK(outcome.out.text == unbroken.out.text);
    CHECK_MESSAGE(restarts_in(outcome) == 6, outcome.err);
    CHECK(outcome.err == has("starting the ranks again, restart 6 of 6"));
  });
}

TEST_CASE("the same exception twice at one step is not retried, and the limit holds") {
  for_each_restarter([](const Strings& start) {
    const Outcome repeated = run_with(start, 9, {"throw@6", "kill@6", "throw@6", "throw@6"});
    CHECK(repeated.code == 1);
    CHECK_MESSAGE(restarts_in(repeated) == 2, repeated.err);
    CHECK(repeated.err ==
          has("not starting again, since the same error has come twice at one step"));

    const Outcome limited = run_with(start, 1, {"kill@2", "kill@3"});
    CHECK(limited.code == 128 + SIGKILL);
    CHECK(restarts_in(limited) == 1);
    CHECK(limited.err == has("not starting again, since the limit of 1 is used up"));
  });
}

TEST_CASE("all tasks start again if a rank is killed while it waits for the others to finish") {
  for_each_available({LikeSrun, LikeSrunOnNodes}, [](Launcher launcher) {
    const Outcome outcome = run_with(launch(launcher, 3), 1, {"late-kill@11"});
    CHECK_MESSAGE(outcome.code == 0, outcome.err);
    CHECK(restarts_in(outcome) == 1);
  });
}

TEST_CASE("hosts that saw different failures first agree on the one that decides") {
  for (const std::array<int, 2> order : {std::array{1, 2}, {2, 1}}) {
    detail::JobStore job(4);
    for (const int rank : order) job.mark_failed(rank, "failed: " + std::to_string(rank));
    CHECK(detail::deciding_rank(job) == 1);
    job.mark_failed(3, "was killed");
    CHECK(detail::deciding_rank(job) == 3);
  }
}

TEST_CASE("a restart does not replace the checkpoint of another run") {
  const TempFolder folder;
  const Strings job = launch(Supervisor, 2) + scenario("faults") + Strings{folder.path(), "3"};
  REQUIRE(run(job).code == 0);
  std::filesystem::remove_all(folder / "state");
  const Outcome other = run(job);
  CHECK(other.code == 1);
  CHECK(other.err == has("best' holds a checkpoint that this run did not restore"));
}

TEST_CASE("a signal ends a job that may be restarted") {
  for_each_restarter([](const Strings& start) {
    const TempFolder folder;
    Subprocess job(start + scenario("faults") + Strings{folder.path(), "5", "hang@3"});
    REQUIRE(eventually([&] { return std::filesystem::exists(folder / "fault-0"); }));
    kill(job.pid(), SIGTERM);
    const Outcome outcome = job.wait();
    CHECK(outcome.code == 128 + SIGTERM);
    CHECK(restarts_in(outcome) == 0);
  });
}

TEST_CASE("restarts that cannot work are refused") {
  CHECK_ERROR(dist::spawn({.ranks = 2, .max_restarts = 1}, [](dist::ProcessGroup&) {}),
              "threads cannot be restarted");
  check_refused(run_with({"env"}, -1, {}), "max_restarts is -1");
  const Strings two_hosts{"env", "OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=2",
                          "OMPI_COMM_WORLD_LOCAL_RANK=0", "OMPI_COMM_WORLD_LOCAL_SIZE=1"};
  check_refused(run_with(two_hosts, 1, {}), "MPI cannot start ranks again");
}

TEST_CASE("the trainer saves by the clock, and a kill changes neither weights nor metrics") {
  const SmallImages folder;
  const auto command = [&](const std::string& name, const Strings& flags) {
    return Strings{program_path("lockstep-mlp"),
                   "--data",
                   folder.path(),
                   "--hidden=16",
                   "--dropout=0.1",
                   "--batch-size=2",
                   "--ranks=2",
                   "--epochs=12",
                   "--save",
                   folder / name,
                   "--metrics",
                   folder / (name + ".jsonl")} +
           flags;
  };
  REQUIRE(run(command("unbroken", {})).code == 0);

  // The slow link makes the run last long enough to be killed in its first epoch.
  const std::string saved = folder / "state/checkpoint.safetensors";
  Subprocess job(command("killed", {"--checkpoint", folder / "state", "--checkpoint-every=0.001s",
                                    "--max-restarts=1"}),
                 {"LOCKSTEP_LINK=1Gbit,100us"});
  REQUIRE(eventually([&] { return std::filesystem::exists(saved); }));
  kill(children_of(job.pid()).at(0), SIGKILL);
  const Outcome outcome = job.wait();
  REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  CHECK(restarts_in(outcome) == 1);
  CHECK(outcome.out == has("resume after step"));
  CHECK(gap(data::load_safetensors(folder / "killed"),
            data::load_safetensors(folder / "unbroken")) == 0);
  CHECK(Text{read_file(folder / "killed.jsonl")}.lines().size() == 12);
  // The checkpoint before the last epoch's is from the middle of that epoch, which has 27 steps.
  CHECK(data::load_safetensors(folder / "state/checkpoint-1.safetensors").at("steps/value").item() >
        11 * 27);

  check_refused(run(command("x", {"--max-restarts=1"})), "--max-restarts needs --checkpoint");
  for (const char* every : {"30x", "s", "0s", "1.5"})
    check_refused(run(command("x", {"--checkpoint-every", every})), "or a time such as 30s");
}
