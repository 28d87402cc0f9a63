// Whole programs on simulated GPUs, as real processes.

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

Outcome run_on_gpus(int gpus, const Strings& command) {
  const TempFolder for_mailboxes;
  return run(command, {"CUDA_VISIBLE_DEVICES=all", "LOCKSTEP_SIM_GPUS=" + std::to_string(gpus),
                       "TMPDIR=" + for_mailboxes.path()});
}

StateDict weights_after_ten_steps(int gpus, const std::string& program, const std::string& hidden,
                                  const SmallImages& folder, const Strings& flags) {
  Strings command{program_path(program), "--data",          folder.path(),    hidden,
                  "--dropout=0.2",       "--batch-size=10", "--max-steps=10", "--save",
                  folder / "w"};
  command.insert(command.end(), flags.begin(), flags.end());
  const Outcome outcome = run_on_gpus(gpus, command);
  REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  return data::load_safetensors(folder / "w");
}

Outcome run_scenario(const std::string& name, int gpus = 2) {
  return run_on_gpus(gpus, {program_path("sim-gpu-scenarios"), name});
}

}  // namespace

TEST_CASE("the trainer uses every GPU, and saves PyTorch's weights") {
  const SmallImages folder;
  for (const int gpus : {1, 4}) {
    const Outcome outcome =
        run_on_gpus(gpus, {program_path("sim-lockstep-mlp"), "--data", folder.path(),
                           "--hidden=16,12", "--seed=3", "--batch-size=10", "--epochs=20",
                           "--max-steps=10", "--save", folder / "w"});
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    CHECK(outcome.out == has("ranks  " + std::to_string(gpus) + " on cuda"));
    CHECK(gap(data::load_safetensors(folder / "w"), section(reference("training"), "float32/")) <=
          1e-6);
  }
  const Outcome too_many = run_on_gpus(2, {program_path("sim-lockstep-mlp"), "--ranks=3"});
  CHECK(too_many.err ==
        has("[dist::run] 3 ranks need a GPU each, but CUDA sees 2; ask for fewer, or for the cpu"));
}

TEST_CASE(
    "a steady-state step allocates nothing and never waits, and no rank touches another's GPU") {
  CHECK(run_scenario("count", 3).out.lines() ==
        Strings(3, "0 allocations, 0 waits, 24 launches, 0 graphs, own GPU only"));
  // The two launches copy the batch into the graph's inputs.
  CHECK(run_scenario("count-graph", 3).out.lines() ==
        Strings(3, "0 allocations, 0 waits, 2 launches, 1 graphs, own GPU only"));
}

TEST_CASE("loader threads and checkpoints stay on their rank's GPU, under a launcher too") {
  CHECK(run_scenario("own").out.lines() == Strings(2, "own GPU only"));
  const TempFolder folder;
  const auto task = [&](const std::string& rank) {
    return Subprocess({program_path("sim-gpu-scenarios"), "own"},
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
    return weights_after_ten_steps(2, "sim-lockstep-mlp", "--hidden=16", folder, flags);
  };
  CHECK(gap(weights({"--precision=bf16", "--optimizer=adamw"}),
            weights({"--precision=bf16", "--optimizer=adamw", "--no-graph"})) == 0);
  weights({"--max-steps=5", "--checkpoint", folder / "state"});
  CHECK(gap(weights({"--device=cpu", "--checkpoint", folder / "state"}), weights({})) <= 1e-6);
}

TEST_CASE("the strategies' flags give one GPU's weights, with or without a graph") {
  const SmallImages folder;
  const auto weights = [&](int gpus, const Strings& flags) {
    return weights_after_ten_steps(gpus, "sim-lockstep-mlp-split", "--hidden=15,11", folder, flags);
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
  // cuBLAS's workspace takes 32 of the 35 MB, and a replica with AdamW 4.1.
  std::string hidden = "--hidden=128";
  for (int i = 0; i < 16; ++i) hidden += ",128";
  const auto train = [&](const std::string& flag) {
    const TempFolder for_mailboxes;
    return run(
        {program_path("sim-lockstep-mlp-split"), "--data", folder.path(), hidden,
         "--optimizer=adamw", "--batch-size=4", "--max-steps=2", "--save", folder / "w", flag},
        {"CUDA_VISIBLE_DEVICES=all", "LOCKSTEP_SIM_GPUS=4", "LOCKSTEP_SIM_MEMORY_MB=35",
         "TMPDIR=" + for_mailboxes.path()});
  };
  CHECK(train("--shard=none").err == has("is out of memory"));
  for (const std::string flag : {"--shard=full", "--pipeline=4"}) {
    const Outcome outcome = train(flag);
    CHECK_MESSAGE(outcome.out == has("done   2 steps"), outcome.err);
  }
}

TEST_CASE("a graph gives its memory back to a short batch that needs it") {
  CHECK(run({program_path("sim-gpu-scenarios"), "short-batch"},
            {"CUDA_VISIBLE_DEVICES=all", "LOCKSTEP_SIM_GPUS=1", "LOCKSTEP_SIM_MEMORY_MB=3"})
            .out == has("2 replays\n"));
}

TEST_CASE("dropping a Work does not free memory from under NCCL") {
  const Outcome outcome = run_scenario("drop");
  CHECK(outcome.err == "");
  CHECK(outcome.out == "128\n128\n");
}

TEST_CASE("no wait for a GPU can hang the job") {
  const auto check = [](const std::string& name, const std::string& cause) {
    const Outcome outcome = run_scenario(name);
    CHECK(outcome.code != 0);
    CHECK(outcome.err == has(cause));
  };
  check("kill", "rank 0 stopped because rank 1 died of signal 9");
  check("network", "rank 1 failed: [NCCL] network error in all_reduce");
  check("stuck", "the timeout of 3 s passed while waiting for the GPUs in all_reduce");
  check("stuck-graph", "the timeout of 3 s passed while waiting for the GPUs");
  check("leave", "rank 0 exited without taking part");
  check("mismatch", "rank 1: all_reduce(Sum) of float32 [2] on cuda");
  check("foreign", "the tensor is on cuda:0, but this rank's device is cuda:1");
}
