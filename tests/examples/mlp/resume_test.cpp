// Stops lockstep-mlp and starts it again, with its ranks as real processes.

#include <csignal>

#include <sys/resource.h>

#include <lockstep/core/os/file.hpp>

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;
namespace fs = std::filesystem;

namespace {

/// Runs the trainer with a checkpoint. An epoch has six steps.
struct Job : SmallImages {
  Strings command(const Strings& flags) const {
    Strings all{program_path("lockstep-mlp"),
                "--data",
                path(),
                "--hidden=16",
                "--dropout=0.1",
                "--batch-size=10",
                "--ranks=2",
                "--epochs=3",
                "--save",
                *this / "weights",
                "--checkpoint",
                *this / "state"};
    all.insert(all.end(), flags.begin(), flags.end());
    return all;
  }
  Outcome finish(const Strings& flags) const {
    Outcome outcome = run(command(flags));
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    return outcome;
  }
  StateDict weights() const { return data::load_safetensors(*this / "weights"); }
  std::string checkpoint() const { return *this / "state/checkpoint.safetensors"; }
  std::int64_t saved_steps() const {
    return static_cast<std::int64_t>(data::load_safetensors(checkpoint()).at("steps/value").item());
  }
};

Strings losses_in(const std::string& metrics) {
  Strings lines = Text{read_file(metrics)}.lines();
  for (std::string& line : lines) line.resize(line.find("samples_per_second"));
  return lines;
}

}  // namespace

TEST_CASE("a run in parts gives the weights and the metrics of an unbroken one") {
  for (const std::string optimizer : {"--optimizer=sgd", "--optimizer=adamw"}) {
    const Job unbroken;
    unbroken.finish({optimizer, "--metrics", unbroken / "metrics"});
    const Job parts;
    for (const std::string steps : {"4", "6", "13", "99"}) {
      CHECK(parts.finish({optimizer, "--max-steps", steps, "--metrics", parts / "metrics"}).err ==
            "");
    }
    CHECK(gap(parts.weights(), unbroken.weights()) == 0);
    CHECK(losses_in(parts / "metrics") == losses_in(unbroken / "metrics"));
    CHECK(parts.finish({optimizer}).out == has("done   0 steps"));
  }
}

TEST_CASE("other ranks and threads are mentioned, and agree to rounding") {
  const Job unbroken;
  unbroken.finish({"--max-steps=10"});
  const Job parts;
  parts.finish({"--max-steps=4", "--threads=1"});
  const Outcome outcome = parts.finish({"--max-steps=10", "--ranks=3", "--threads=2"});
  CHECK(outcome.err == has("ranks was '2' and is now '3'; threads was '1' and is now '2'"));
  CHECK(gap(parts.weights(), unbroken.weights()) <= 1e-6);
}

TEST_CASE("a checkpoint of another model, data set or optimizer is refused and kept") {
  const Job job;
  job.finish({"--max-steps=2"});
  const std::string saved = read_file(job.checkpoint());
  CHECK(run(job.command({"--hidden=17"})).err == has("[16, 20] in the state, but [17, 20]"));
  CHECK(run(job.command({"--optimizer=adamw"})).err == has("'sgd with momentum' and is now"));
  job.write("train-labels-idx1-ubyte", idx_bytes(3 - reference("training").at("labels")));
  CHECK(run(job.command({})).err == has("the training data was '[53, 20] with checksum"));
  CHECK(read_file(job.checkpoint()) == saved);
}

TEST_CASE("TERM and INT save and leave, KILL loses little, and the bits stay those of one run") {
  const Strings endless{"--epochs=100000000", "--schedule=constant", "--checkpoint-every=1"};
  const Job job;
  for (const int signal : {SIGTERM, SIGKILL, SIGINT}) {
    const std::int64_t before = fs::exists(job.checkpoint()) ? job.saved_steps() : 0;
    Subprocess process(job.command(endless));
    REQUIRE(eventually([&] { return fs::exists(job.checkpoint()) && job.saved_steps() > before; }));
    kill(process.pid(), signal);
    const Outcome outcome = process.wait();
    CHECK(outcome.code == 128 + signal);
    if (signal != SIGKILL)
      CHECK(outcome.out == has("saved  step " + std::to_string(job.saved_steps())));
  }
  CHECK_FALSE(fs::exists(job / "weights"));
  const Strings to_the_end{endless[0], endless[1], "--max-steps",
                           std::to_string(job.saved_steps() + 3)};
  job.finish(to_the_end);
  const Job unbroken;
  unbroken.finish(to_the_end);
  CHECK(gap(job.weights(), unbroken.weights()) == 0);
  CHECK(std::distance(fs::directory_iterator(job / "state"), {}) == 2);
}

TEST_CASE("a save that fails half-way leaves the last checkpoint, and no litter") {
  const Job job;
  job.finish({"--max-steps=2", "--hidden=3000"});
  Subprocess process(job.command({"--hidden=3000", "--epochs=100000000", "--schedule=constant",
                                  "--checkpoint-every=1", "--ranks=1"}));
  REQUIRE(eventually([&] { return job.saved_steps() > 2; }));
  const rlimit half{fs::file_size(job.checkpoint()) / 2, RLIM_INFINITY};
  prlimit(process.pid(), RLIMIT_FSIZE, &half, nullptr);
  CHECK(process.wait().err == has("File too large"));
  // A writer that is killed leaves a draft like this one.
  const detail::os::ReplacingFile draft("test", job.checkpoint());

  const std::int64_t steps = job.saved_steps();
  const Outcome outcome =
      job.finish({"--hidden=3000", "--epochs=100000000", "--max-steps", std::to_string(steps + 1)});
  CHECK(outcome.out == has("resume after step " + std::to_string(steps)));
  CHECK(std::distance(fs::directory_iterator(job / "state"), {}) == 2);
}

TEST_CASE("the trainer says that it falls back from a damaged checkpoint, and keeps its bits") {
  const Job unbroken;
  unbroken.finish({"--max-steps=4"});
  const Job job;
  job.finish({"--max-steps=2"});
  job.finish({"--max-steps=3"});
  fs::resize_file(job.checkpoint(), 100);
  const Outcome outcome = job.finish({"--max-steps=4"});
  CHECK(outcome.err == has("falling back to the older"));
  CHECK(outcome.out == has("resume after step 2"));
  CHECK(gap(job.weights(), unbroken.weights()) == 0);
}

TEST_CASE("a second job cannot take a folder that is in use") {
  const Job job;
  const Subprocess first(job.command({"--epochs=100000000"}));
  REQUIRE(eventually([&] { return fs::exists(job.checkpoint()); }));
  CHECK(run(job.command({})).err == has("another job is using"));
}

TEST_CASE("a loss that is not finite names its step and ranks, and spares the checkpoint") {
  const Job job;
  job.finish({"--max-steps=3", "--optimizer=adamw"});

  const Outcome outcome =
      run(job.command({"--lr=1000000", "--optimizer=adamw", "--epochs=90", "--ranks=4"}));
  CHECK(outcome.code == 1);
  CHECK(outcome.err == has("is not finite"));
  CHECK(outcome.err == has(" step "));
  for (const auto& entry : data::load_safetensors(job.checkpoint()))
    CHECK(isfinite(entry.second).all().item() == 1);

  const Job fresh;
  const Tensor huge = full({16, 20}, 1e38F);
  data::save_safetensors(fresh / "start",
                         {{"0.weight", huge.slice(0, 0, 4)}, {"0.bias", zeros({4})}});
  const Outcome at_once = run({program_path("lockstep-mlp"), "--data", fresh.path(), "--load",
                               fresh / "start", "--ranks=2", "--checkpoint", fresh / "state"});
  CHECK(at_once.err == has("the loss is not finite at step 1 on rank 0, 1"));
  CHECK_FALSE(fs::exists(fresh.checkpoint()));
}

TEST_CASE("bfloat16 trains near float32, and a model with dropout loads again") {
  const Job plain;
  plain.finish({});
  const Job mixed;
  mixed.finish({"--precision=bf16"});
  CHECK(gap(mixed.weights(), plain.weights()) > 0);
  CHECK(gap(mixed.weights(), plain.weights()) < 0.02);
  CHECK(run({program_path("lockstep-mlp"), "--data", mixed.path(), "--load", mixed / "weights",
             "--evaluate"})
            .out == has("accuracy"));
}

TEST_CASE(
    "the trainer says when the exchange takes most of a step, and that its link is simulated") {
  const Job job;
  const Outcome outcome =
      run(job.command({"--batch-size=2", "--epochs=1"}), {"LOCKSTEP_LINK=100kbit"});
  CHECK(outcome.out == has("waiting on other ranks takes most of a step"));
  CHECK(outcome.out == has("link   shared memory, slowed to 100kbit"));
}
