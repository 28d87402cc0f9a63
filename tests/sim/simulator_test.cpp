#include "support/subprocess.hpp"

using namespace test;

namespace {

Outcome run_planted(const std::string& name, Strings variables = {}) {
  variables.emplace_back("CUDA_VISIBLE_DEVICES=all");
  return run({"prlimit", "--core=0", program_path("sim/planted-bugs"), name}, variables);
}

}  // namespace

TEST_CASE("the simulator runs correct programs, with the right results") {
  CHECK(run_planted("event").out == "5\n");
  CHECK(run_planted("barrier").out == "1\n");
  CHECK(run_planted("barrier", {"LOCKSTEP_SIM_REVERSE=1"}).out == "1\n");
  CHECK(run_planted("shuffle").out == std::to_string((32 + 63) * 16) + "\n");
  CHECK(run_planted("shuffle", {"LOCKSTEP_SIM_REVERSE=1"}).out == run_planted("shuffle").out.text);
  CHECK(run_planted("gemm").out == std::to_string(9 * 12 + 11 * 13) + "\n");
  CHECK(run_planted("graph").out == "0\n");
  CHECK(run_planted("all_reduce").out == "10\n");
  CHECK(run_planted("all_reduce", {"NCCL_COMM_BLOCKING=1"}).out == "10\n");
}

TEST_CASE("the simulator counts the sectors that a kernel moves, and those that it requests") {
  // The kernel reads and writes 256 bytes. Uncoalesced, it uses an eighth of each sector at a time.
  CHECK(run_planted("coalesced").out == "increment 1 512 512\n");
  CHECK(run_planted("uncoalesced").out == "increment 1 512 4096\n");
}

TEST_CASE("the simulator stops each planted bug") {
  const std::vector<std::pair<std::string, std::string>> bugs{
      {"no_event", "no event between them"},
      {"unrecorded", "never recorded"},
      {"host_access", "the host touched device memory"},
      {"host_pointer", "a kernel was given host memory"},
      {"out_of_bounds", "out of bounds"},
      {"after_free", "out of bounds"},
      {"misaligned", "misaligned"},
      {"wrong_device", "the wrong current device"},
      {"other_memory", "not its device's"},
      {"default_stream", "the default stream"},
      {"pinned_reuse", "a pinned buffer was refilled"},
      {"empty_grid", "an illegal shape"},
      {"divergence", "only some threads"},
      {"shuffle_mask", "a full mask"},
      {"shuffle_after_exit", "only some lanes"},
      {"shuffle_short_warp", "lanes that do not exist"},
      {"shuffle_or_barrier", "only some lanes"},
      {"update_race", "no event between them"},
      {"leading_dimension", "leading dimension"},
      {"count_mismatch", "do not match"},
      {"misordered", "do not match"},
      {"unordered_collective", "ncclAllReduce and a kernel used the same memory"},
      {"mixed_types", "types that do not go together"},
      {"graph_race", "no event between them"},
      {"graph_unjoined", "before a side stream had rejoined"},
      {"graph_malloc", "cudaMalloc is forbidden during capture"},
      {"graph_wait", "cudaStreamQuery is forbidden during capture"},
      {"graph_upload", "the host is forbidden during capture"},
      {"graph_old_event", "work from before the capture"},
      {"graph_event_query", "an event of a capture was queried"},
      {"graph_outlives_nccl", "a graph still used it"},
      {"graph_priority", "without the priorities of its streams"},
      {"two_threads", "two threads called NCCL"},
      {"in_progress", "still in progress"}};
  for (const auto& bug : bugs) {
    INFO(bug.first);
    const Outcome outcome = run_planted(bug.first);
    CHECK(outcome.code != 0);
    CHECK(outcome.err == has(bug.second));
  }
}

TEST_CASE("the simulated cuBLASLt runs a correct program, and stops each planted bug") {
  const auto run_with = [](const std::string& bug) {
    return run({"prlimit", "--core=0", program_path("sim/planted-cublaslt-bugs"), bug},
               {"CUDA_VISIBLE_DEVICES=all"});
  };
  CHECK(run_with("none").out == std::to_string(1 * 4 + 3 * 5 + 3) + "\n");
  const std::vector<std::pair<std::string, std::string>> bugs{
      {"attribute_size", "has the wrong size"},
      {"any_reduction", "round its partial sums"},
      {"default_alignment", "less alignment"},
      {"misaligned_bias", "less alignment"},
      {"no_workspace", "less workspace"},
      {"wrong_sizes", "do not multiply"},
      {"other_product", "chosen for another product"},
      {"no_bias", "given no bias"},
      {"bias_out_of_bounds", "out of bounds"}};
  for (const auto& bug : bugs) {
    INFO(bug.first);
    CHECK(run_with(bug.first).err == has(bug.second));
  }
}

TEST_CASE("the simulator gives wrong values where a real GPU might") {
  CHECK(run_planted("graph_not_launched").out == has("nan"));
  CHECK(run_planted("no_wait").out == has("nan"));
  CHECK(run_planted("no_barrier", {"LOCKSTEP_SIM_REVERSE=1"}).out == "0\n");
}
