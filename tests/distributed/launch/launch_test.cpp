// Tests that ranks join a launcher's job, and refuse to if its variables are wrong.

#include <deque>

#include <unistd.h>

#include <lockstep/distributed/launch/affinity.hpp>

#include "distributed/launch/launchers.hpp"

using namespace lockstep;
using namespace test;
using enum Launcher;

namespace {

using Host = std::vector<detail::JobStore::RankResources>;

/// Returns a host on which each rank may use `count` cores. A rank's first core is `stride` after
/// that of the rank before.
Host bound_ranks(int ranks, int count, int stride) {
  Host host(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    for (int core = 0; core < count; ++core) host[rank].cores.set(rank * stride + core);
  }
  return host;
}

Strings by_hand(int rank, int size, int local_size) {
  return {"RANK=" + std::to_string(rank), "WORLD_SIZE=" + std::to_string(size),
          "LOCAL_RANK=" + std::to_string(rank), "LOCAL_WORLD_SIZE=" + std::to_string(local_size),
          "MASTER_PORT=" + std::to_string(getpid())};
}

Strings slurm_task(const std::string& tasks_per_node, int node, int local_rank) {
  return {"SLURM_PROCID=8", "SLURM_STEP_NUM_TASKS=11",
          "SLURM_STEP_TASKS_PER_NODE=" + tasks_per_node, "SLURM_NODEID=" + std::to_string(node),
          "SLURM_LOCALID=" + std::to_string(local_rank)};
}

Text refusal(const Strings& variables, const std::string& program = "rank-scenarios") {
  const Outcome outcome = run({program_path(program), "inner"}, variables);
  CHECK(outcome.code == 1);
  CHECK(outcome.out == "");
  CHECK(outcome.err.lines().size() == 1);
  return outcome.err;
}

}  // namespace

TEST_CASE("a launcher's tasks form one job, and jobs started together never meet") {
  for_each_available({LikeTorchrun, LikeMpich, LikeSrun, Mpirun}, [](Launcher launcher) {
    const TempFolder folder;
    std::deque<Subprocess> jobs;
    for (const std::string number : {"1", "2", "3"}) {
      // The ranks start through a wrapper script, in a build without MPI. Each job gets its own
      // folder, because two mpiruns that start at once can collide in a shared one.
      folder.write(number + "/made", "");
      jobs.emplace_back(
          launch(launcher, 3) + Strings{"sh", "-c", "\"$@\"; exit", "-",
                                        program_path("rank-scenarios-without-mpi"), "add", number},
          Strings{"TMPDIR=" + folder / number});
    }
    for (Subprocess& job : jobs) {
      const Outcome outcome = job.wait();
      CHECK_MESSAGE(outcome.code == 0, outcome.err);
      CHECK(sorted_lines(outcome.out) == Strings{"local rank 0", "local rank 1", "local rank 2"});
    }
  });
}

TEST_CASE("local ranks count from 0 on each host") {
  for_each_available({MpirunOnTwoHosts}, [](Launcher launcher) {
    CHECK(sorted_lines(run(launch(launcher, 3) + scenario("add") + Strings{"1"}).out) ==
          Strings{"local rank 0", "local rank 0", "local rank 1"});
  });
}

TEST_CASE("torchrun's restart forms a fresh job") {
  for_each_available({Torchrun}, [](Launcher launcher) {
    const Outcome outcome =
        run(launch(launcher, 3) + Strings{"--max-restarts=1"} + scenario("restart"));
    CHECK(outcome.code == 0);
    CHECK(outcome.out.lines() == Strings(3, "attempt 1 sums 3"));
    CHECK(outcome.err == has("ranks 0, 2 stopped because rank 1 was killed"));
  });
}

TEST_CASE("tasks may be started by hand, but not twice") {
  const Strings add = scenario("add") + Strings{"1"};
  Subprocess first(add, by_hand(0, 2, 2));
  Subprocess twin(add, by_hand(0, 2, 2));
  const auto is_over = [](const Subprocess& task) { return has_ended(std::to_string(task.pid())); };
  REQUIRE(eventually([&] { return is_over(first) || is_over(twin); }));
  const bool first_is_refused = is_over(first);
  CHECK((first_is_refused ? first : twin).wait().err == has("no place for this one"));
  CHECK(run(add, by_hand(1, 2, 2)).out == "local rank 1\n");
  CHECK((first_is_refused ? twin : first).wait().out == "local rank 0\n");
}

TEST_CASE("a task that never comes is named") {
  const Outcome outcome =
      run(scenario("inner"), by_hand(0, 3, 3) + Strings{"LOCKSTEP_TIMEOUT=0.2"});
  CHECK(outcome.code == 1);
  CHECK(outcome.err == has("the timeout of 0.2 s passed while waiting for ranks 1-2"));
}

TEST_CASE("programs that a launched rank starts, before run or inside it, do not join the job") {
  const Outcome outcome = run(launch(LikeTorchrun, 2) + scenario("nested"));
  CHECK(outcome.code == 0);
  CHECK(outcome.out.lines() == Strings(4, "rank 0 of 1, threads 1"));
}

TEST_CASE("one task, or a plain sbatch script, is no launch") {
  for (const Strings& variables :
       {by_hand(0, 1, 1), Strings{"SLURM_PROCID=0", "SLURM_NTASKS=8", "SLURM_JOB_ID=1"}}) {
    CHECK(run(scenario("options"), variables).out == has("rank 2 of 3"));
  }
}

TEST_CASE("launchers may nest where they speak of one job") {
  const auto sizes_of = [](const Strings& command, const Strings& variables = {}) {
    return sorted_lines(
        run(command + scenario("options"), variables + Strings{"OMP_NUM_THREADS=1"}).out);
  };
  const Strings two{"rank 0 of 2, threads 1", "rank 1 of 2, threads 1"};
  CHECK(sizes_of(launch(LikeSrun, 1) + launch(LikeTorchrun, 2)) == two);
  CHECK(sizes_of(launch(LikeSrun, 2) +
                 Strings{"sh", "-c", "RANK=$SLURM_PROCID WORLD_SIZE=2 exec \"$@\"", "-"}) == two);
  // mpirun starts a daemon on each node of the allocation, even if it has fewer ranks.
  CHECK(sizes_of(launch(LikeMpich, 2), {"SLURM_PROCID=1", "SLURM_STEP_NUM_TASKS=4"}) == two);
  // srun starts a torchrun on each node, and those decide the ranks.
  const Strings node{"SLURM_PROCID=2", "SLURM_STEP_NUM_TASKS=3"};
  CHECK(sizes_of(launch(LikeTorchrun, 2), node + Strings{"GROUP_WORLD_SIZE=3"}) == two);
}

TEST_CASE("tasks on one host need neither local variables nor an address") {
  const auto task = [](const std::string& rank) {
    return Strings{"RANK=" + rank, "WORLD_SIZE=2", "MASTER_PORT=" + std::to_string(getpid()),
                   "HOME="};
  };
  Subprocess first(scenario("add") + Strings{"1"}, task("0"));
  CHECK(run(scenario("add") + Strings{"1"}, task("1")).out == "local rank 1\n");
  CHECK(first.wait().out == "local rank 0\n");
}

TEST_CASE("a launcher that Lockstep does not know is an error, not many jobs of one") {
  for (const std::string name : {"PMI_ID", "PMIX_RANK"})
    CHECK(refusal({name + "=1"}) ==
          has(name + " is set, so a launcher that Lockstep does not know"));
  const Strings daemon{"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1"};
  CHECK(refusal(daemon + Strings{"PMIX_RANK=3"}) == has("PMIX_RANK is set"));
  CHECK(run(scenario("inner"), daemon + Strings{"PMIX_RANK=0"}).code == 0);
}

TEST_CASE("a command in a shell from srun --pty is no task, but a task with a terminal is") {
  const Strings pty{"SLURM_PROCID=0",       "SLURM_STEP_NUM_TASKS=2", "SLURM_STEP_TASKS_PER_NODE=2",
                    "SLURM_LOCALID=0",      "SLURM_NODEID=0",         "SLURM_PTY_PORT=1",
                    "LOCKSTEP_TIMEOUT=0.2", "SHELL=/bin/sh",          "PROGRAM=" + scenario("")[0]};
  // With -m, bash runs each command in a process group of its own, as an interactive shell does.
  const auto in_terminal = [&](const std::string& options) {
    const std::string task =
        "SLURM_TASK_PID=$$ exec bash " + options + " '\"$PROGRAM\" inner; true'";
    return run({"script", "--quiet", "--command", task, "/dev/null"}, pty).out;
  };
  CHECK(in_terminal("-mc") == has("rank 0 of 1"));
  CHECK(in_terminal("-c") == has("waiting for rank 1"));
}

TEST_CASE("a launch that cannot work is an error that shows the variables") {
  const Strings open_mpi{"OMPI_COMM_WORLD_RANK=1", "OMPI_COMM_WORLD_SIZE=4",
                         "OMPI_COMM_WORLD_LOCAL_RANK=1", "OMPI_COMM_WORLD_LOCAL_SIZE=2"};
  CHECK(refusal({"RANK=1", "WORLD_SIZE=4"}) ==
        has("MASTER_PORT, the job's name, is not set; the variables are RANK='1' WORLD_SIZE='4'"));
  CHECK(refusal(by_hand(4, 4, 4)) == has("RANK is not a whole number from 0 to 3"));
  CHECK(refusal({"RANK=0", "WORLD_SIZE=\x1b[2J"}) == has("WORLD_SIZE='\\"));
  CHECK(refusal(by_hand(0, 4, 2)) == has("several hosts needs MASTER_ADDR"));
  CHECK(refusal(by_hand(0, 4, 4) + Strings{"LOCKSTEP_RANKS=2"}) ==
        has("LOCKSTEP_RANKS asks for 2 ranks, but the launcher started 4"));
  CHECK(refusal(open_mpi + Strings{"RANK=0", "WORLD_SIZE=1"}) ==
        has("RANK and WORLD_SIZE contradict OMPI_COMM_WORLD_RANK and OMPI_COMM_WORLD_SIZE"));

  const Text without_mpi = refusal(open_mpi, "rank-scenarios-without-mpi");
  CHECK(without_mpi == has("Lockstep was built without it"));
  CHECK(without_mpi == has("OMPI_COMM_WORLD_SIZE='4'"));

  CHECK(refusal(slurm_task("4(x2),3", 1, 4)) ==
        has("SLURM_LOCALID is not a whole number from 0 to 3"));
  CHECK(refusal(slurm_task("4(x2),3", 2, 3)) ==
        has("SLURM_LOCALID is not a whole number from 0 to 2"));
  CHECK(refusal(slurm_task("4(x2),3", 3, 0)) == has("gives no count for node 3"));
}

TEST_CASE("another MPI's launcher is an error, not many jobs of one") {
  if (!is_available(MpirunOnMpi)) return;
  const Strings variables{"LOCKSTEP_BACKEND=mpi", "ASAN_OPTIONS=detect_leaks=0"};
  const Outcome known = run(launch(LikeMpich, 2) + scenario("inner"), variables);
  CHECK(known.code == 1);
  CHECK(known.out == "");
  CHECK(known.err == has("but another MPI's launcher started it"));

  // Only MPI can detect this case: it finds no launcher that it knows, and starts as a job of one.
  const Outcome unknown =
      run(launch(LikeSrun, 2) + Strings{"env", "-u", "SLURM_JOB_ID", "-u", "SLURM_STEP_ID"} +
              scenario("inner"),
          variables + Strings{"OMPI_MCA_ess_singleton_isolated=1", "OMPI_MCA_pml=ob1",
                              "OMPI_MCA_btl=self"});
  CHECK(unknown.code == 1);
  CHECK(unknown.out == "");
  CHECK(unknown.err == has("takes this task for rank 0 of 1, unlike the launcher"));
}

TEST_CASE("launched ranks have the variables for GPUs from before main") {
  CHECK(run(launch(LikeSrun, 2) + scenario("gpu-variables")).out == "EAGER\nEAGER\n");
}

TEST_CASE("launched ranks share the cores that they may run on, and the quota") {
  const auto cores = [](const Host& host, std::optional<int> quota = {}) {
    return detail::cores_for(host[1], host, quota);
  };
  CHECK(cores(bound_ranks(4, 8, 0)) == 2);
  CHECK(cores(bound_ranks(3, 9, 0)) == 3);
  CHECK(cores(bound_ranks(8, 2, 0)) == 0);
  CHECK(cores(bound_ranks(4, 8, 8)) == 8);
  CHECK(cores(bound_ranks(2, 64, 0), 4) == 2);

  const std::string threads = std::to_string(std::max(1, usable_cores() / 2));
  CHECK(run(launch(LikeSrun, 2) + scenario("inner")).out == has("rank 1 of 2, threads " + threads));
}

TEST_CASE("each launched rank gets a GPU of its own, or none does") {
  const auto host_that_sees = [](const std::vector<std::vector<std::uint64_t>>& views) {
    Host host(views.size());
    for (int rank = 0; rank < std::ssize(host); ++rank) {
      host[rank] = {rank, {}, static_cast<int>(views[rank].size()), {}};
      std::ranges::copy(views[rank], host[rank].gpus.begin());
    }
    return host;
  };
  const auto choices = [&](const std::vector<std::vector<std::uint64_t>>& views) {
    const Host host = host_that_sees(views);
    Numbers indices;
    for (const auto& rank : host) indices.push_back(detail::gpu_for(rank, host).index);
    return indices;
  };
  CHECK(choices({{7, 8, 9}, {7, 8, 9}, {7, 8, 9}}) == Numbers{0, 1, 2});
  CHECK(choices({{7}, {8}, {9}}) == Numbers{0, 0, 0});
  CHECK(choices({{7, 8}, {8, 7}}) == Numbers{0, 0});
  CHECK(choices({{7, 8}, {7}}) == Numbers{1, 0});
  CHECK_ERROR(choices({{7, 8}, {7, 8}, {7, 8}}),
              "3 ranks on this host need a GPU each, but CUDA sees 2");
  CHECK_ERROR(choices({{7}, {8}, {7}}), "2 ranks on this host need a GPU each, but CUDA sees 1");
}
