#include "support/subprocess.hpp"

using namespace test;

TEST_CASE("the physics-informed network starts with PyTorch's losses, and solves the equation") {
  const TempFolder folder;
  const Outcome outcome = run({program_path("lockstep-pinn"), "--picture", folder / "u.svg"});
  REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  const Strings lines = outcome.out.lines();
  const auto last_number = [](const std::string& line) {
    return std::stod(line.substr(line.rfind(' ')));
  };
  Numbers losses;
  for (std::size_t step = 0; step < 10; ++step) losses.push_back(last_number(lines.at(step)));
  CHECK(gap(reference("second_order").at("pinn/losses"), losses) < 1e-5);
  CHECK(Text{lines.back()} == has("relative L2 error"));
  CHECK(last_number(lines.back()) < 1e-2);
  CHECK(Text{read_file(folder / "u.svg")} == has("</svg>"));
}
