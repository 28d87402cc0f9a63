// Tests the trainer on real or simulated GPUs. The GPU check selects cases by the start of their
// names.

#include <chrono>
#include <csignal>
#include <sstream>

#include "gpu/programs.hpp"

using namespace lockstep;
using namespace test;

namespace {

bool has_gpu() {
  if (cuda_device_count() == 0) skip("there is no GPU");
  return cuda_device_count() > 0;
}

struct Trainer : SmallImages {
  StateDict on_cpu(const Strings& flags = {}) const {
    return weights_of({program_path("lockstep-mlp"), "--device=cpu", "--ranks=1"}, *this, flags);
  }
  static Strings command(int ranks) {
    return on_own_gpus("lockstep-mlp-split") +
           Strings{"--device=cuda", "--ranks=" + std::to_string(ranks)};
  }
  StateDict on_gpus(int ranks, const Strings& flags = {}) const {
    return weights_of(command(ranks), *this, flags);
  }
  /// Trains with graph capture on, and checks that a graph was replayed.
  StateDict with_graph(int ranks, const Strings& flags = {}, const Strings& variables = {}) const {
    write("trace.json", "");
    StateDict weights = weights_of(command(ranks), *this, flags,
                                   variables + Strings{"LOCKSTEP_TRACE=" + *this / "trace.json"});
    CHECK(read_file(*this / "trace.json").find("graph replay") != std::string::npos);
    return weights;
  }
};

void check_resume(int ranks) {
  if (!has_gpu()) return;
  const Trainer trainer;
  const Strings flags{"--optimizer=adamw", "--checkpoint", trainer / "state"};
  trainer.on_gpus(ranks, flags + Strings{"--max-steps=4"});
  CHECK(train_briefly(Trainer::command(ranks), trainer, flags).out == has("resume after step 4"));
  const StateDict resumed = data::load_safetensors(trainer / "w");
  CHECK(gap(resumed, trainer.on_gpus(ranks, {"--optimizer=adamw"})) == 0);
}

void check_like_cpu(int ranks, const Strings& strategy) {
  if (!has_gpu()) return;
  const Trainer trainer;
  CHECK(gap(trainer.on_gpus(ranks, strategy), trainer.on_cpu()) <= 1e-6);
}

/// Returns the command for the trainer with its defaults, or nothing if the GPU check did not find
/// Fashion-MNIST.
Strings main_job() {
  const char* data = std::getenv("LOCKSTEP_TEST_FASHION_MNIST");
  if (data == nullptr) skip("there is no Fashion-MNIST");
  if (data == nullptr || !has_gpu()) return {};
  return on_own_gpus("lockstep-mlp") + Strings{"--data", data, "--ranks=2"};
}

/// Returns the losses of a model's first five steps. See bench/models.cpp for the arguments.
Tensor model_losses(const Strings& how, const Strings& model) {
  const Outcome outcome = run(on_own_gpus("model-bench") + how + model);
  REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  std::istringstream printed(outcome.out.lines().back());
  std::vector<double> losses(5);
  for (double& loss : losses) printed >> loss;
  REQUIRE_MESSAGE(!printed.fail(), outcome.out);
  return tensor(losses);
}

/// Trains `whole` on a real GPU, and `tiny` on the simulator.
void check_model(const Strings& whole, const Strings& tiny) {
  if (!has_gpu()) return;
  const Strings& model = std::getenv("LOCKSTEP_TEST_LARGE") != nullptr ? whole : tiny;
  const Tensor on_cpu = model_losses({"cpu", "losses", "eager", "fp32"}, model);
  const double exact = gap(model_losses({"cuda", "losses", "graph", "fp32"}, model), on_cpu);
  const double rounded = gap(model_losses({"cuda", "losses", "graph", "bf16"}, model), on_cpu);
  const double fall = (on_cpu.select(0, 0) - on_cpu.select(0, 4)).item();
  std::printf("The loss falls by %.2g. The gaps are %.2g in float32 and %.2g in bfloat16.\n", fall,
              exact, rounded);
  // Wrong gradients would change the fall, so the bounds are shares of it.
  CHECK(exact <= 0.01 * fall);
  CHECK(rounded > 0);
  CHECK(rounded <= 0.25 * fall);
}

}  // namespace

TEST_CASE("one rank: the weights are the CPU's, and a graph changes no bit") {
  if (!has_gpu()) return;
  const Trainer trainer;
  const StateDict with_graph = trainer.with_graph(1);
  CHECK(gap(with_graph, trainer.on_cpu()) <= 1e-6);
  CHECK(gap(with_graph, trainer.on_gpus(1, {"--no-graph"})) == 0);
}

TEST_CASE("one rank: TF32 and bfloat16 stay near float32, with the same bits in a graph") {
  if (!has_gpu()) return;
  const Trainer trainer;
  const StateDict exact = trainer.on_cpu();
  for (const std::string precision : {"--precision=tf32", "--precision=bf16"}) {
    INFO(precision);
    const StateDict rounded = trainer.with_graph(1, {precision});
    if (precision.ends_with("bf16")) CHECK(gap(rounded, exact) > 1e-6);
    // Ten steps move a weight by up to 0.1. If rounding flips a ReLU, one step's part of that
    // changes.
    CHECK(gap(rounded, exact) <= 1e-2);
    CHECK(gap(rounded, trainer.on_gpus(1, {precision, "--no-graph"})) == 0);
  }
}

TEST_CASE("one rank: a resume repeats the bits") { check_resume(1); }

TEST_CASE("models: the CNN has the CPU's losses") {
  check_model({"cnn", "128", "28", "16"}, {"cnn", "2", "8", "2"});
}

TEST_CASE("models: ResNet-18 has the CPU's losses") {
  check_model({"resnet18", "8", "96", "64"}, {"resnet18", "4", "36", "4"});
}

TEST_CASE("models: GPT-2 has the CPU's losses") {
  check_model({"gpt2", "2", "128", "768", "12", "50257"}, {"gpt2", "2", "4", "8", "1", "16"});
}

TEST_CASE("ranks: DDP gives the CPU's weights, with the same bits in a graph and in both modes") {
  if (!has_gpu()) return;
  const Trainer trainer;
  const StateDict two = trainer.with_graph(2);
  CHECK(gap(two, trainer.on_cpu()) <= 1e-6);
  CHECK(gap(trainer.on_gpus(2, {"--no-graph"}), two) == 0);
  CHECK(gap(trainer.with_graph(2, {}, {"NCCL_COMM_BLOCKING=1"}), two) == 0);
}

TEST_CASE("ranks: DDP on 4, with accumulation") { check_like_cpu(4, {"--accumulate=2"}); }
TEST_CASE("ranks: a sharded optimizer on 2") { check_like_cpu(2, {"--shard=optimizer"}); }
TEST_CASE("ranks: full sharding on 2") { check_like_cpu(2, {"--shard=full"}); }
TEST_CASE("ranks: tensor and data parallelism on 4") { check_like_cpu(4, {"--tensor-parallel=2"}); }
TEST_CASE("ranks: pipeline and data parallelism on 4") { check_like_cpu(4, {"--pipeline=2"}); }

TEST_CASE("ranks: a resume repeats the bits") { check_resume(2); }

TEST_CASE("ranks: one that is killed during replays is named, and a new job then runs") {
  if (!has_gpu()) return;
  const Trainer trainer;
  for (const std::string mode : {"NCCL_COMM_BLOCKING=0", "NCCL_COMM_BLOCKING=1"}) {
    Subprocess job(on_own_gpus("lockstep-mlp") + Strings{"--data", trainer.path(), "--ranks=2",
                                                         "--device=cuda", "--hidden=8",
                                                         "--batch-size=5", "--epochs=1000000"},
                   {mode});
    const auto is_replaying = [&] { return job.output_so_far() == has("epoch       3/"); };
    REQUIRE(eventually([&] { return is_replaying() || has_ended(std::to_string(job.pid())); }));
    REQUIRE_MESSAGE(is_replaying(), job.wait().err);
    const auto killed = std::chrono::steady_clock::now();
    kill(children_of(job.pid()).at(0), SIGKILL);
    const Outcome outcome = job.wait();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - killed;
    std::printf("With %s, the job ended %.2f s after the kill. The target is 2 s.\n", mode.c_str(),
                taken.count());
    CHECK(taken < std::chrono::seconds(30));  // No rank has waited for the timeout.
    CHECK(outcome.code == 128 + SIGKILL);
    CHECK(Text{outcome.err.lines().back()} == has("died of signal 9"));
  }
  CHECK(gap(trainer.on_gpus(2), trainer.on_cpu()) <= 1e-6);
}

TEST_CASE("main job: after 20 steps on 2 ranks, the weights are within 1e-5 of the CPU's") {
  const Strings job = main_job();
  if (job.empty()) return;
  const TempFolder folder;
  for (const std::string device : {"cuda", "cpu"}) {
    const Outcome outcome =
        run(job + Strings{"--max-steps=20", "--device", device, "--save", folder / device});
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  }
  const double difference =
      gap(data::load_safetensors(folder / "cuda"), data::load_safetensors(folder / "cpu"));
  std::printf("The largest difference is %.2g.\n", difference);
  CHECK(difference <= 1e-5);
}

TEST_CASE("main job: the defaults reach 88.3% on 2 ranks") {
  if (std::getenv("LOCKSTEP_SIM_GPUS") != nullptr) return skip("it needs a real GPU");
  const Strings job = main_job();
  if (job.empty()) return;
  const Outcome outcome = run(job + Strings{"--device=cuda"});
  std::fputs(outcome.out.text.c_str(), stdout);
  REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  const std::string& text = outcome.out.text;
  CHECK(std::stod(text.substr(text.rfind("accuracy ") + 9)) >= 88.3);
}
