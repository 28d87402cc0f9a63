// Checks that examples/common/ serves a program other than lockstep-mlp.

#include <cmath>

#include <nlohmann/json.hpp>

#include "support/subprocess.hpp"

using namespace test;

namespace {

/// Runs token-trainer with all its outputs in one folder. An epoch has five steps.
struct TokenJob : TempFolder {
  Outcome start(Strings flags) const {
    flags.insert(flags.begin(),
                 {program_path("token-trainer"), "--ranks=2", "--threads=1", "--save", weights,
                  "--metrics", metrics, "--report", page, "--checkpoint", *this / "state"});
    return run(flags);
  }
  Text finish(const Strings& flags) const {
    const Outcome outcome = start(flags);
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    return outcome.out;
  }
  Numbers logged(const char* key) const {
    Numbers found;
    for (const std::string& line : Text{read_file(metrics)}.lines())
      found.push_back(nlohmann::json::parse(line).at(key).get<double>());
    return found;
  }

  std::string weights = *this / "weights";
  std::string metrics = *this / "metrics";
  std::string page = *this / "run.html";
};

}  // namespace

TEST_CASE("another program's model and score reach the log, the metrics and the report") {
  const TokenJob job;
  const Text out = job.finish({});
  CHECK(out == has("data   a cycle of tokens: 80 training and 8 test samples"));
  CHECK(out == has("model  an embedding, 64 parameters"));
  CHECK(out == has("epoch 6/6  loss "));
  CHECK(out == has("  perplexity 1."));
  const Numbers perplexity = job.logged("test_perplexity");
  REQUIRE(perplexity.size() == 6);
  CHECK(perplexity.back() == doctest::Approx(std::exp(job.logged("test_loss").back())));
  CHECK(perplexity.back() < 1.1);
  for (const char* part : {"<p>token-trainer</p>", "Test perplexity<b>1.", "<th>Perplexity</th>"})
    CHECK(Text{read_file(job.page)} == has(part));
}

TEST_CASE("a program may have no score but its loss") {
  const TokenJob job;
  CHECK(job.finish({"--loss-only"}).text.find("perplexity") == std::string::npos);
  CHECK(Text{read_file(job.page)} == has("Test loss<b>0."));
  CHECK(Text{read_file(job.page)} == has("<th>Test loss</th><th>Samples/s</th>"));
}

TEST_CASE("another program resumes with the bits of an unbroken run") {
  const TokenJob unbroken;
  unbroken.finish({});
  const TokenJob parts;
  parts.finish({"--max-steps=12"});
  CHECK(parts.start({"--tokens=9"}).err == has("--tokens was '8' and is now '9'"));
  CHECK(parts.finish({}) == has("resume after step 12"));
  CHECK(read_file(parts.weights) == read_file(unbroken.weights));
  CHECK(parts.logged("train_loss") == unbroken.logged("train_loss"));
  CHECK(Text{read_file(parts.page)} == has("<td>1</td>"));  // The first run's epoch is kept.
}

TEST_CASE("the shared flags show a program's own defaults, and are checked for it") {
  const TokenJob job;
  const Text help = job.finish({"--help"});
  for (const char* part : {"--tokens N", "over the data (6)", "rule (adamw)", "or 0.5 for adamw"})
    CHECK(help == has(part));
  const Outcome refused = job.start({"--save", job.metrics});
  CHECK(refused.code == 2);
  CHECK(refused.err == "token-trainer: --save and --metrics name the same file\n");
}
