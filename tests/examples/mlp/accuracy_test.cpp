#include <nlohmann/json.hpp>

#include "support/subprocess.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("the defaults reach the published 88.3% on Fashion-MNIST, with compression too") {
  std::string flag;
  SUBCASE("plain") { flag = "--compress=none"; }
  SUBCASE("compressed") { flag = "--compress=bf16"; }
  const TempFolder folder;
  const char* datasets = std::getenv("LOCKSTEP_DATASETS");
  const Outcome outcome =
      run({program_path("lockstep-mlp"), "--metrics", folder / "metrics", flag},
          {"LOCKSTEP_DATASETS=" + std::string(datasets != nullptr ? datasets : "")});
  REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  if (outcome.out == has("Fashion-MNIST is not installed")) {
    test::skip("Fashion-MNIST is not installed");
    return;
  }
  const Strings epochs = Text{read_file(folder / "metrics")}.lines();
  REQUIRE(epochs.size() == 10);
  const nlohmann::json last = nlohmann::json::parse(epochs.back());
  CHECK(last["test_samples"].get<int>() == 10'000);
  CHECK(last["test_accuracy"].get<double>() >= 0.883);
}
