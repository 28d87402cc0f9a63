// Runs whole programs on simulated GPUs, with each rank in its own process.

#include <deque>

#include "distributed/launch/cluster.hpp"
#include "examples/cnn/cnn_runs.hpp"
#include "examples/gpt/gpt_runs.hpp"
#include "gpu/programs.hpp"

using namespace lockstep;
using namespace test;

namespace {

Strings with_gpus(int gpus) {
  return {"CUDA_VISIBLE_DEVICES=all", "LOCKSTEP_SIM_GPUS=" + std::to_string(gpus)};
}

Outcome run_on_gpus(int gpus, const Strings& command) { return run(command, with_gpus(gpus)); }

Strings gpu_scenario(const std::string& name) { return {program_path("sim/gpu-scenarios"), name}; }

Outcome run_scenario(const std::string& name, int gpus = 2, const Strings& variables = {}) {
  return run(gpu_scenario(name), with_gpus(gpus) + variables);
}

const Strings kBothModes{"NCCL_COMM_BLOCKING=0", "NCCL_COMM_BLOCKING=1"};

}  // namespace

TEST_CASE("the trainer uses every GPU, and saves PyTorch's weights") {
  const SmallImages folder;
  for (const int gpus : {1, 4}) {
    const Outcome outcome =
        run_on_gpus(gpus, {program_path("sim/lockstep-mlp"), "--data", folder.path(),
                           "--hidden=16,12", "--seed=3", "--batch-size=10", "--epochs=20",
                           "--max-steps=10", "--save", folder / "w"});
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    CHECK(outcome.out == has("ranks  " + std::to_string(gpus) + " on cuda"));
    CHECK(gap(data::load_safetensors(folder / "w"), section(reference("training"), "float32/")) <=
          1e-6);
  }
  const Outcome too_many = run_on_gpus(2, {program_path("sim/lockstep-mlp"), "--ranks=3"});
  CHECK(too_many.err == has("[dist::run] 3 ranks need a GPU each, but CUDA sees 2; ask for fewer, "
                            "or for the cpu, or set LOCKSTEP_SHARE_GPU=1"));
}

TEST_CASE(
    "a steady-state step allocates nothing and never waits, and no rank touches another's GPU") {
  CHECK(run_scenario("count", 3).out.lines() ==
        Strings(3, "0 allocations, 0 waits, 22 launches, 0 graphs, own GPU only"));
  CHECK(run_scenario("count-targets", 3).out.lines() ==
        Strings(3, "0 allocations, 0 waits, 35 launches, 0 graphs, own GPU only"));
  // The two launches copy the batch into the graph's inputs.
  CHECK(run_scenario("count-graph", 3).out.lines() ==
        Strings(3, "0 allocations, 0 waits, 2 launches, 1 graphs, own GPU only"));
}

TEST_CASE("loader threads and checkpoints stay on their rank's GPU, under a launcher too") {
  const TempFolder first;
  CHECK(run_scenario("own", 2, {"TMPDIR=" + first.path()}).out.lines() ==
        Strings(2, "own GPU only"));
  const TempFolder folder;
  const auto task = [&](const std::string& rank) {
    return Subprocess({program_path("sim/gpu-scenarios"), "own"},
                      {"CUDA_VISIBLE_DEVICES=all", "LOCKSTEP_SIM_GPUS=2", "TMPDIR=" + folder.path(),
                       "RANK=" + rank, "LOCAL_RANK=" + rank, "WORLD_SIZE=2", "LOCAL_WORLD_SIZE=2",
                       "MASTER_ADDR=127.0.0.1", "MASTER_PORT=1"});
  };
  Subprocess second = task("1");
  CHECK(task("0").wait().out == has("own GPU only"));
  CHECK(second.wait().out == has("own GPU only"));
}

TEST_CASE("the trainer's graph changes no bit, and its checkpoint goes on on the CPU") {
  const SmallImages folder;
  const auto weights = [&](const Strings& flags) {
    return weights_of({program_path("sim/lockstep-mlp")}, folder, flags, with_gpus(2));
  };
  CHECK(gap(weights({"--precision=bf16", "--optimizer=adamw"}),
            weights({"--precision=bf16", "--optimizer=adamw", "--no-graph"})) == 0);
  weights({"--max-steps=5", "--checkpoint", folder / "state"});
  CHECK(gap(weights({"--device=cpu", "--checkpoint", folder / "state"}), weights({})) <= 1e-6);
}

TEST_CASE("the strategies' flags give one GPU's weights, with or without a graph") {
  const SmallImages folder;
  const auto weights = [&](int gpus, const Strings& flags) {
    return weights_of({program_path("sim/lockstep-mlp-split")}, folder, flags, with_gpus(gpus));
  };
  const StateDict one = weights(1, {});
  CHECK(gap(weights(2, {"--accumulate=3"}), one) <= 1e-6);
  CHECK(gap(weights(2, {"--shard=optimizer"}), one) <= 1e-6);
  CHECK(gap(weights(2, {"--shard=full"}), one) <= 1e-6);
  CHECK(gap(weights(4, {"--tensor-parallel=2"}), one) <= 1e-6);
  CHECK(gap(weights(8, {"--tensor-parallel=2", "--pipeline=2"}), one) <= 1e-6);
  CHECK(gap(weights(2, {"--compress=bf16"}), weights(2, {"--compress=bf16", "--no-graph"})) == 0);
}

TEST_CASE("a model that is too large for a GPU under DDP trains fully sharded, and pipelined") {
  const SmallImages folder;
  // Of each GPU's 35 MB, cuBLAS's workspace takes 32. A whole replica with AdamW needs 4.1 more.
  std::string hidden = "--hidden=128";
  for (int i = 0; i < 16; ++i) hidden += ",128";
  const auto train = [&](const std::string& flag) {
    return run(
        {program_path("sim/lockstep-mlp-split"), "--data", folder.path(), hidden,
         "--optimizer=adamw", "--batch-size=4", "--max-steps=2", "--save", folder / "w", flag},
        {"CUDA_VISIBLE_DEVICES=all", "LOCKSTEP_SIM_GPUS=4", "LOCKSTEP_SIM_MEMORY_MB=35"});
  };
  CHECK(train("--shard=none").err == has("is out of memory"));
  for (const std::string flag : {"--shard=full", "--pipeline=4"}) {
    const Outcome outcome = train(flag);
    CHECK_MESSAGE(outcome.out == has("done   2 steps"), outcome.err);
  }
}

TEST_CASE("a graph gives its memory back to a short batch that needs it") {
  CHECK(run({program_path("sim/gpu-scenarios"), "short-batch"},
            {"CUDA_VISIBLE_DEVICES=all", "LOCKSTEP_SIM_GPUS=1", "LOCKSTEP_SIM_MEMORY_MB=3"})
            .out == has("2 replays\n"));
}

TEST_CASE("a step whose graph would not fit goes on without one") {
  CHECK(run_scenario("large-input", 1, {"LOCKSTEP_SIM_MEMORY_MB=3"}).out ==
        has("600000: the GPU has no room"));
}

TEST_CASE("dropping a Work does not free memory from under NCCL") {
  const Outcome outcome = run_scenario("drop");
  CHECK(outcome.err == "");
  CHECK(outcome.out == "128\n128\n");
}

TEST_CASE("ranks share GPUs only when that is allowed, and are told once") {
  const Outcome shared =
      run_scenario("surroundings", 2, {"LOCKSTEP_RANKS=3", "LOCKSTEP_SHARE_GPU=1"});
  CHECK(sorted_lines(shared.out) ==
        Strings{"3 on cuda:0, NVLS 0", "3 on cuda:0, NVLS 0", "3 on cuda:1, NVLS 0"});
  CHECK(
      shared.err ==
      "gpu-scenarios: ranks share a GPU and take turns on it, so this run's speed means nothing\n");
  CHECK(run_scenario("surroundings", 2, {"LOCKSTEP_SHARE_GPU=1"}).err == "");
  CHECK(run_scenario("surroundings", 1, {"LOCKSTEP_SHARE_GPU=yes"}).err ==
        has("'yes' is not 0 or 1"));
  CHECK(run_scenario("surroundings", 1,
                     {"LOCKSTEP_RANKS=2", "LOCKSTEP_SHARE_GPU=1", "NCCL_SOCKET_IFNAME=none"})
            .err == has("Ranks that share a GPU talk over sockets"));
  // Lockstep cannot tell that these two are one GPU, so it is NCCL that refuses.
  CHECK(run(gpu_scenario("surroundings"), {"CUDA_VISIBLE_DEVICES=0,0"}).err ==
        has("Duplicate GPU detected"));
}

TEST_CASE("a launcher's ranks get a GPU each, or share one") {
  using enum Launcher;
  for_each_available({LikeSrun, Torchrun, Mpirun, MpirunOnMpi}, [](Launcher launcher) {
    const Strings job = launch(launcher, 2) + gpu_scenario("surroundings");
    CHECK(sorted_lines(run(job, with_gpus(2)).out) ==
          Strings{"2 on cuda:0, NVLS 0", "2 on cuda:1, NVLS 0"});
    CHECK(run(job, with_gpus(1) + Strings{"LOCKSTEP_SHARE_GPU=1"}).out.lines() ==
          Strings(2, "2 on cuda:0, NVLS 0"));
  });
  CHECK(run(launch(LikeTorchrun, 2) + gpu_scenario("surroundings"), with_gpus(1)).err ==
        has("set LOCKSTEP_SHARE_GPU=1"));
}

TEST_CASE("the trainer under torchrun and mpirun gives the weights that it gives by itself") {
  using enum Launcher;
  const SmallImages folder;
  const Strings trainer{program_path("sim/lockstep-mlp")};
  const StateDict expected = weights_of(trainer, folder, {}, with_gpus(2));
  for_each_available({Torchrun, Mpirun, MpirunOnTwoHosts}, [&](Launcher launcher) {
    const Strings variables = with_gpus(2);
    CHECK(gap(weights_of(launch(launcher, 2) + Strings{"env"} + variables + trainer, folder, {}),
              expected) == 0);
  });
}

TEST_CASE("GPU ranks on two hosts under torchrun save the weights of one GPU") {
  if (!has_cluster() || !is_available(Launcher::Torchrun)) return;
  const Cluster cluster(2);
  const SmallImages folder;
  const auto on_node = [&](int node) {
    const Strings flags{"--nnodes=2", "--node-rank=" + std::to_string(node),
                        "--master-addr=10.0.0.1"};
    return cluster.torchrun(node + 1, node + 1, flags) + Strings{"env"} + with_gpus(2) +
           Strings{program_path("sim/lockstep-mlp")};
  };
  Subprocess second(on_node(1) + brief_flags(folder));
  const StateDict weights = weights_of(on_node(0), folder, {});
  CHECK(second.wait().code == 0);
  CHECK(gap(weights, weights_of({program_path("sim/lockstep-mlp")}, folder, {}, with_gpus(1))) <=
        1e-6);
}

TEST_CASE("where Slurm hides the other GPUs and NCCL fails, the error names the cure") {
  const auto with_own_gpu = [](const std::string& hiding) {
    return run(launch(Launcher::LikeSrun, 2) + Strings{"sh", "-c", hiding + " exec \"$@\"", "-"} +
                   gpu_scenario("surroundings"),
               {"SLURM_GPUS_PER_TASK=1"});
  };
  const Outcome confined =
      with_own_gpu("CUDA_VISIBLE_DEVICES=0 LOCKSTEP_SIM_CGROUP_GPU=$SLURM_LOCALID");
  CHECK(confined.err == has("invalid device ordinal"));
  // The GPUs are told apart by their UUIDs, whatever the variable shows.
  CHECK(with_own_gpu("CUDA_VISIBLE_DEVICES=all LOCKSTEP_SIM_CGROUP_GPU=$SLURM_LOCALID").err ==
        has("invalid device ordinal"));
  CHECK(with_own_gpu("CUDA_VISIBLE_DEVICES=0").err == has("2 ranks on this host need a GPU each"));
  CHECK(confined.err ==
        has("--gpus-per-node in place of --gpus-per-task, or add --tres-bind=gres/gpu:none"));
  CHECK(with_own_gpu("CUDA_VISIBLE_DEVICES=$SLURM_LOCALID").out.lines() ==
        Strings(2, "2 on cuda:0, NVLS 0"));
}

TEST_CASE("a resume says when NCCL may add in another order") {
  const SmallImages folder;
  const auto train = [&](const std::string& steps, const Strings& variables) {
    return run({program_path("sim/lockstep-mlp"), "--data", folder.path(), "--hidden=4",
                "--max-steps", steps, "--checkpoint", folder / "state"},
               with_gpus(2) + variables);
  };
  train("1", {});
  CHECK(train("2", {}).err == "");
  CHECK(train("3", {"NCCL_NVLS_ENABLE=1"}).err == has("NCCL_NVLS_ENABLE was '0' and is now '1'"));
}

TEST_CASE("NCCL 2.26 is used in its blocking mode") {
  const Outcome outcome = run_scenario("surroundings", 2, {"LOCKSTEP_SIM_NCCL_VERSION=22602"});
  CHECK_MESSAGE(outcome.code == 0, outcome.err);
}

TEST_CASE("communicators are freed with their groups, but not from under a graph") {
  for (const std::string& mode : kBothModes) {
    CHECK(run_scenario("meshes", 4, {mode}).out.lines() == Strings(4, "at most 2, then 0"));
    CHECK(run_scenario("replace-group", 2, {mode}).out.lines() ==
          Strings(2, "1024 after 5 replays, 1 alive"));
  }
}

TEST_CASE("a batch larger than the pinned ring does not make the host wait for the GPU") {
  CHECK(run_scenario("large-batches", 1).out == "10485760 elements\n");
}

TEST_CASE("TF32 reaches cuBLAS") {
  const SmallImages folder;
  const Strings trainer{program_path("sim/lockstep-mlp")};
  CHECK(gap(weights_of(trainer, folder, {"--precision=tf32"}, with_gpus(1)),
            weights_of(trainer, folder, {}, with_gpus(1))) > 0);
}

TEST_CASE("no wait for a GPU can hang the job, in either of NCCL's modes") {
  const std::vector<std::pair<std::string, std::string>> causes{
      {"kill", "rank 0 stopped because rank 1 died of signal 9"},
      {"network", "rank 1 failed: [NCCL] network error in all_reduce"},
      {"stuck", "the timeout of 3 s passed while waiting for the GPUs in all_reduce"},
      {"stuck-graph", "the timeout of 3 s passed while waiting for the GPUs"},
      {"stuck-in-nccl", "the timeout of 3 s passed while waiting for the GPUs in all_reduce"},
      {"leave", "rank 0 exited without taking part"},
      {"unreceived", "rank 1 exited without taking part in send"},
      {"lone-read", "read on all ranks, or after the step"},
      {"bad-index", "rank 1 failed: [embedding] index 5 is out of range"},
      {"mismatch", "rank 1: all_reduce(Sum) of float32 [2] on cuda"},
      {"foreign", "the tensor is on cuda:0, but this rank's device is cuda:1"}};
  for (const auto& [name, cause] : causes) {
    std::deque<Subprocess> jobs;
    for (const std::string& mode : kBothModes)
      jobs.emplace_back(gpu_scenario(name), with_gpus(2) + Strings{mode});
    for (Subprocess& job : jobs) {
      const Outcome outcome = job.wait();
      CHECK(outcome.code != 0);
      CHECK(outcome.err == has(cause));
    }
  }
}

TEST_CASE("the CNN trains on GPUs as on the CPU") {
  CnnRuns runs;
  const Strings tiny{"--width=1", "--epochs=1", "--batch-size=3"};
  const StateDict on_cpu = runs.weights(tiny);
  runs.program = "sim/lockstep-cnn";
  runs.variables = with_gpus(2);
  CHECK(gap(runs.weights(tiny + Strings{"--device=cuda", "--ranks=2"}), on_cpu) <= 1e-5);
}

TEST_CASE("the GPT trains on GPUs as on the CPU, with or without a graph, and generates there") {
  GptRuns runs;
  const Strings tiny{"--context=4", "--width=8", "--layers=1", "--epochs=1", "--batch-size=2"};
  const StateDict on_cpu = runs.weights(tiny);
  runs.program = "sim/lockstep-gpt";
  runs.variables = with_gpus(2);
  const Strings on_gpus = tiny + Strings{"--device=cuda", "--ranks=2"};
  const StateDict replayed = runs.weights(on_gpus);
  CHECK(gap(replayed, on_cpu) <= 1e-6);
  CHECK(gap(replayed, runs.weights(on_gpus + Strings{"--no-graph", "--recompute"})) <= 1e-6);
}
