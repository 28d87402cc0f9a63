#include <sstream>

#include "support/subprocess.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("the manual recipe leaves every rank with one process's weights") {
  manual_seed(0);
  const nn::Linear model(3, 1);
  const Tensor mean_input = randn({3}) + 1.5;  // Each rank adds its number, 1.5 on average.
  const Outcome outcome = run({program_path("manual-all-reduce")}, {"LOCKSTEP_RANKS=4"});
  CHECK(outcome.code == 0);
  REQUIRE(outcome.out.lines().size() == 4);
  for (const std::string& line : outcome.out.lines()) {
    std::istringstream numbers(line.substr(line.find("weights") + 7));
    Numbers weights(3);

    numbers >> weights[0] >> weights[1] >> weights[2];
    CHECK(gap(model.weight - 0.01 * mean_input, weights) <= 1e-6);
  }
}

TEST_CASE("the managed recipe learns, alone and on three ranks alike") {
  const auto losses = [](const std::string& ranks) {
    Numbers found;
    for (const std::string& line : run({program_path("managed-ddp")}, {ranks}).out.lines()) {
      found.push_back(std::stod(line.substr(line.rfind(' '))));
    }
    return found;
  };
  const Numbers alone = losses("LOCKSTEP_RANKS=1");
  REQUIRE(alone.size() == 5);
  CHECK(alone.back() < alone.front() / 10);
  CHECK(gap(tensor(losses("LOCKSTEP_RANKS=3")), alone) <= 1e-3);
}
