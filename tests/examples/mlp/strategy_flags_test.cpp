// Tests the trainers' flags for sharding, accumulating, compressing and splitting.

#include "support/subprocess.hpp"

using namespace lockstep;
using namespace test;

namespace {

struct Job : SmallImages {
  Outcome start(const std::string& program, const Strings& flags) const {
    Strings command{program_path(program), "--data", path(), "--batch-size=10"};
    command.insert(command.end(), flags.begin(), flags.end());
    return run(command);
  }

  /// `strategy` holds the program's name, and then its flags.
  Outcome finish(const Strings& strategy, Strings flags) const {
    flags.insert(flags.end(), strategy.begin() + 1, strategy.end());
    Outcome outcome = start(strategy[0], flags);
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    return outcome;
  }

  Outcome train(const Strings& strategy, Strings flags = {"--max-steps=10"}) const {
    flags.insert(flags.end(), {"--hidden=15,11", "--dropout=0.2", "--save", *this / "w"});
    return finish(strategy, flags);
  }
  StateDict weights() const { return data::load_safetensors(*this / "w"); }
};

const Strings kOneRank{"lockstep-mlp", "--ranks=1"};
const std::vector<Strings> kStrategies{
    {"lockstep-mlp", "--ranks=2", "--accumulate=4"},
    {"lockstep-mlp", "--ranks=3", "--shard=optimizer"},
    {"lockstep-mlp", "--ranks=3", "--shard=full", "--accumulate=2"},
    {"lockstep-mlp-split", "--tensor-parallel=3", "--ranks=3"},
    {"lockstep-mlp-split", "--pipeline=3"},
    {"lockstep-mlp-split", "--ranks=8", "--tensor-parallel=2", "--pipeline=2"}};

/// Returns the part of the first epoch's line that has its losses and accuracy.
std::string scores_in(const Outcome& outcome) {
  const std::size_t start = outcome.out.text.find("  loss ");
  return outcome.out.text.substr(start, outcome.out.text.find('%', start) - start);
}

}  // namespace

TEST_CASE("every strategy prints the scores and saves the weights of one rank") {
  const Job job;
  const std::string scores = scores_in(job.train(kOneRank));
  const StateDict one = job.weights();
  for (const Strings& strategy : kStrategies) {
    INFO(strategy[1], " ", strategy.back());
    CHECK(scores_in(job.train(strategy)) == scores);
    CHECK(gap(job.weights(), one) <= 1e-6);
  }
  CHECK(job.train(kStrategies.back()).out ==
        has("; 2 replicas, tensor-parallel 2, pipeline 2, 8 micro-batches"));
  job.train({"lockstep-mlp", "--ranks=2", "--compress=bf16"});
  CHECK(gap(job.weights(), one) <= 1e-3);
  CHECK(gap(job.weights(), one) > 1e-6);
}

TEST_CASE("checkpoints and saved models move between the strategies") {
  const Job job;
  job.train(kOneRank, {"--max-steps=6"});
  const StateDict one = job.weights();
  for (int steps = 1; const Strings& strategy : kStrategies)
    job.train(strategy, {"--checkpoint", job / "state", "--max-steps=" + std::to_string(steps++)});
  CHECK(gap(job.weights(), one) <= 1e-6);

  const Strings evaluate{"--load", job / "w", "--evaluate"};
  const Outcome expected = job.finish(kOneRank, evaluate);
  for (const Strings& strategy : kStrategies)
    CHECK(job.finish(strategy, evaluate).out == expected.out.text);
}

TEST_CASE("a combination that is not supported is refused by name") {
  const Job job;
  const auto refusal = [&](const std::string& program, const Strings& flags) {
    const Outcome outcome = job.start(program, flags);
    CHECK(outcome.code != 0);
    return outcome.err;
  };
  CHECK(refusal("lockstep-mlp", {"--shard=full", "--compress=bf16"}) ==
        has("--compress excludes --shard"));
  CHECK(refusal("lockstep-mlp", {"--pipeline=2"}) ==
        has("--pipeline is a flag of lockstep-mlp-split"));
  CHECK(refusal("lockstep-mlp", {"--accumulate=0"}) ==
        has("--accumulate: '0' is not a whole number"));
  CHECK(refusal("lockstep-mlp-split", {"--ranks=6", "--tensor-parallel=2", "--pipeline=2"}) ==
        has("lockstep-mlp-split: --tensor-parallel 2 and --pipeline 2 need --ranks to be a "
            "multiple of 4"));
  CHECK(refusal("lockstep-mlp-split", {"--pipeline=4"}) ==
        has("--pipeline 4 needs a Linear for each stage, and this model has 3"));
}
