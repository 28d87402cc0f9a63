#include <algorithm>
#include <csignal>

#include <sys/stat.h>

#include "distributed/launch/launchers.hpp"

using namespace lockstep;
using namespace test;

namespace {

Outcome run_scenario(const std::string& name, int ranks, Strings variables = {}) {
  variables.push_back("LOCKSTEP_RANKS=" + std::to_string(ranks));
  return run({program_path("rank-scenarios"), name}, variables);
}

}  // namespace

TEST_CASE("a plain run is a world of one") {
  const Outcome outcome = run({program_path("rank-scenarios")});
  CHECK(outcome.code == 0);
  CHECK(outcome.out == "rank 0 of 1, threads " + std::to_string(usable_cores()) + "\nafter run\n");
}

TEST_CASE("ranks share the cores, and the code after run runs once") {
  const std::string threads = ", threads " + std::to_string(std::max(1, usable_cores() / 3));
  CHECK(sorted_lines(run_scenario("describe", 3).out) ==
        Strings{"after run", "rank 0 of 3" + threads, "rank 1 of 3" + threads,
                "rank 2 of 3" + threads});
  CHECK(run_scenario("describe", 2, {"OMP_NUM_THREADS=5"}).out == has("rank 1 of 2, threads 5"));
}

TEST_CASE("100 MB a rank passes through the bounded buffers, with 64 MB of /dev/shm") {
  Strings command{"unshare", "--map-root-user",
                  "--mount", "sh",
                  "-c",      "mount -t tmpfs -o size=64m small /dev/shm && exec \"$@\"",
                  "-"};
  if (!is_installed("unshare") || run(command + Strings{"true"}).code != 0) {
    test::skip("the small /dev/shm, since this user cannot make a mount namespace");
    command.clear();
  }
  command = command + Strings{program_path("rank-scenarios"), "large"};
  CHECK(run(command, {"LOCKSTEP_RANKS=4"}).out.lines() == Strings(4, "25000000 tens"));
}

TEST_CASE("a rank's end ends the job, and one line names the cause") {
  const auto check = [](const std::string& name, int code, const std::string& cause) {
    const Outcome outcome = run_scenario(name, 4);
    CHECK(outcome.code == code);
    CHECK(outcome.err == "rank-scenarios: ranks 0-1, 3 stopped because rank 2 " + cause + "\n");
  };
  check("throw", 1, "failed: bad CSV line 7");
  check("kill", 128 + SIGKILL, "died of signal 9 (Killed)");
  check("abort", 128 + SIGABRT, "died of signal 6 (Aborted)");
  check("exit3", 3, "exited with code 3");
  check("busy", 1, "failed: out of luck");

  const Outcome left = run_scenario("exit0", 3);
  CHECK(left.code == 1);
  CHECK(left.err.lines().size() == 1);
  CHECK(left.err == has("rank 2 exited without taking part in all_reduce"));
}

TEST_CASE("a mismatch is printed once, not by every rank") {
  const Outcome outcome = run_scenario("mismatch", 3);
  CHECK(outcome.code == 1);
  CHECK(outcome.err.lines().size() == 3);
  CHECK(outcome.err == has("\n  rank 2: all_reduce(Sum) of float32 [5] at "));
}

TEST_CASE("ranks in a circle are told, long before the timeout") {
  const Outcome outcome = run_scenario("circle", 2);
  CHECK(outcome.code == 1);
  CHECK(outcome.err == has("\n  rank 0: recv(from rank 1) of float32 [1] at "));
  CHECK(outcome.err == has("\n  rank 1: recv(from rank 0) of float32 [1] at "));
}

TEST_CASE("the default number of CPU ranks gives way to LOCKSTEP_RANKS") {
  CHECK(run({program_path("rank-scenarios"), "options"}).out == has("rank 2 of 3"));
  CHECK(run_scenario("options", 2).out == has("rank 1 of 2"));
}

TEST_CASE("64 ranks work on however few cores") {
  const Outcome outcome = run({program_path("rank-scenarios"), "add", "3"}, {"LOCKSTEP_RANKS=64"});
  CHECK(outcome.code == 0);
  CHECK(outcome.out.lines().size() == 64);
}

TEST_CASE("a job's memory has no name, and is its user's alone") {
  Subprocess job({program_path("rank-scenarios"), "forever"}, {"LOCKSTEP_RANKS=2"});
  REQUIRE(eventually([&] { return job.output_so_far().lines().size() == 2; }));
  const std::string process = "/proc/" + job.output_so_far().lines()[0];
  CHECK_FALSE(Text{read_file(process + "/maps")} == has("/dev/shm"));
  int found = 0;
  for (const auto& entry : std::filesystem::directory_iterator(process + "/fd")) {
    if (!std::filesystem::read_symlink(entry).string().starts_with("/memfd:lockstep")) continue;
    struct stat status = {};
    REQUIRE(stat(entry.path().c_str(), &status) == 0);
    CHECK((status.st_mode & 0777) == 0600);
    CHECK(status.st_nlink == 0);
    ++found;
  }
  CHECK(found == 1);
}

TEST_CASE("a single rank can be asked to stop, and otherwise ends as any program does") {
  for (const std::string name : {"stop", "forever"}) {
    Subprocess job({program_path("rank-scenarios"), name});
    REQUIRE(eventually([&] { return job.output_so_far().lines().size() == 1; }));
    kill(job.pid(), SIGINT);
    const Outcome outcome = job.wait();
    CHECK(outcome.code == 128 + SIGINT);
    CHECK((outcome.out == has("saved")) == (name == "stop"));
  }
}

TEST_CASE("programs that a rank starts, before run or inside it, do not join the job") {
  const Outcome outcome = run_scenario("nested", 2, {"OMP_NUM_THREADS=1"});
  CHECK(outcome.code == 0);
  CHECK(outcome.out.lines() == Strings(5, "rank 0 of 1, threads 1"));
}

TEST_CASE("a launch that cannot work is one clear line") {
  const auto check = [](const Outcome& outcome, const std::string& words) {
    CHECK(outcome.code == 1);
    CHECK(outcome.err.lines().size() == 1);
    CHECK(outcome.err == has(words));
  };
  check(run_scenario("describe", 0), "[LOCKSTEP_RANKS] '0' is not a whole number from 1 to 256");
  check(run_scenario("describe", 2, {"LOCKSTEP_CPU_ISA=sse"}), "'sse' is not one of");
  check(run_scenario("describe", 2, {"LOCKSTEP_TIMEOUT=10s"}), "'10s' is not a number of seconds");
  check(run_scenario("describe", 2, {"LOCKSTEP_BACKEND=gloo"}), "'gloo' is not one of");
  check(run_scenario("describe", 2, {"LOCKSTEP_BACKEND=mpi"}), "start it with mpirun or srun");
  check(run_scenario("twice", 1), "can be called once");
  CHECK(run_scenario("describe", 2, {"RANK=0", "WORLD_SIZE=1"}).code == 0);
}

TEST_CASE("ranks start with the arguments and the folder that the program began with") {
  const Outcome outcome =
      run({program_path("rank-scenarios"), "tamper", "a,b"}, {"LOCKSTEP_RANKS=2"});
  CHECK(outcome.out.lines() ==
        Strings(2, "3 " + std::filesystem::current_path().parent_path().string()));
}

TEST_CASE("ranks that return before dist::run are a failure, not a job well done") {
  const TempFolder folder;
  const Outcome outcome =
      run({program_path("rank-scenarios"), "early", folder / "once"}, {"LOCKSTEP_RANKS=2"});
  CHECK(outcome.code == 1);
  CHECK(outcome.err == has("exited before dist::run"));
}

TEST_CASE("OpenMP's binding does not put all ranks on one core") {
  if (run_scenario("cores", 1, {"OMP_PROC_BIND=true"}).out == run_scenario("cores", 1).out.text) {
    test::skip("binding, since OpenMP binds nothing here, as with one core or without /sys");
    return;
  }
  const Strings cores = run_scenario("cores", 2, {"OMP_PROC_BIND=true"}).out.lines();
  REQUIRE(cores.size() == 2);
  CHECK(cores[0] != cores[1]);
  CHECK(run_scenario("worker-cores", 1, {"OMP_PROC_BIND=true"}).out ==
        run_scenario("worker-cores", 1).out.text);
  CHECK(run_scenario("describe", 1, {"OMP_PROC_BIND=true"}).out ==
        run_scenario("describe", 1).out.text);
}
