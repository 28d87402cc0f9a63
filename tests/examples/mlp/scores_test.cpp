// The scores and baselines of lockstep-mlp.

#include <cmath>
#include <sstream>

#include <nlohmann/json.hpp>

#include "../../../examples/common/score_formulas.hpp"
#include "tables.hpp"

using namespace test;
using doctest::Approx;

namespace {

/// 100 rows, of which every tenth has the class "rare". The input `x` only hints at it.
Rows with_rare_class() {
  Rows rows{{"x", "y"}};
  for (int i = 0; i < 100; ++i) {
    const bool is_rare = i % 10 == 0;
    rows.push_back(
        {std::to_string(i * 37 % 101 + (is_rare ? 40.5 : 0)), is_rare ? "rare" : "usual"});
  }
  return rows;
}

nlohmann::json last_metrics(const Trainer& trainer, const Rows& rows, Strings flags) {
  flags.insert(flags.end(), {"--epochs=2", "--metrics", trainer / "metrics.jsonl"});
  const Outcome outcome = trainer.train(csv(rows), flags);
  REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  return nlohmann::json::parse(Text{read_file(trainer / "metrics.jsonl")}.lines().back());
}

Strings cells_in(const std::string& line) {
  Strings cells;
  std::istringstream rest(line);
  for (std::string cell; std::getline(rest, cell, ',');) cells.push_back(cell);
  return cells;
}

}  // namespace

TEST_CASE("the scores of classes equal those worked out by hand") {
  // Class 2 is predicted but has no rows, and class 3 does not occur at all.
  const std::vector<common::ScoredRow> rows{{0, 0}, {0, 0}, {0, 1}, {0, 2}, {1, 1}};
  const std::vector<common::ClassCounts> classes = common::count_classes(rows, 4);
  CHECK(common::accuracy(classes) == 0.6);
  CHECK(common::balanced_accuracy(classes) == 0.75);
  CHECK(classes[0].recall() == 0.5);
  CHECK(classes[0].precision() == 1);
  CHECK(classes[1].precision() == 0.5);
  CHECK(std::isnan(classes[2].recall()));
  CHECK(common::confusion_of(rows).size() == 4);
  CHECK(common::confusion_of(rows)[0].rows == 2);

  CHECK(common::roc_auc({{0, 0, 0.1}, {0, 0, 0.4}, {1, 0, 0.35}, {1, 0, 0.8}}) == 0.75);
  CHECK(common::roc_auc({{0, 0, 1}, {1, 0, 1}, {0, 0, 1}, {1, 0, 0}}) == 0.25);
  CHECK(std::isnan(common::roc_auc({{1, 0, 1}, {1, 0, 2}})));
}

TEST_CASE("the scores of a regression equal those worked out by hand") {
  const std::vector<common::ScoredRow> rows{{3, 2.5}, {-0.5, 0}, {2, 2}, {7, 8}};
  CHECK(common::rmse(rows) == Approx(std::sqrt(0.375)));
  CHECK(common::mae(rows) == 0.5);
  CHECK(common::r_squared(rows) == Approx(1 - 1.5 / 29.1875));
  CHECK(common::r_squared({{0.1, 0.1}, {0.1, 0.1}, {0.1, 0.1}}) == 1);
  CHECK(common::r_squared({{0.1, 0.1}, {0.1, 0.1}, {0.1, 2}}) == 0);
  CHECK(std::isnan(common::r_squared({{1, 2}})));
}

TEST_CASE("the baseline comes from the training rows, also for a saved model") {
  const Trainer trainer;
  const std::string test =
      trainer.write("test.csv", "x,y\n0.25,rare\n1.25,rare\n2.25,rare\n3.25,usual\n");
  CHECK(last_metrics(trainer, with_rare_class(), {"--test-data", test})["baseline_accuracy"] ==
        0.25);
  const Text out = trainer.with({"--load", trainer.model, "--evaluate", "--test-data", test}).out;
  CHECK(out == has("(baseline 25.00%)"));
  CHECK(out == has("always guesses the commonest class, 'usual'"));

  const Rows numbers{{"x", "y"}, {"1", "10"}, {"2", "20"}, {"3", "30"}, {"4", "40"}, {"5", "50"}};
  const nlohmann::json line = last_metrics(
      trainer, numbers,
      {"--task=regression", "--test-data", trainer.write("test.csv", "x,y\n1.5,31\n2.5,37\n")});
  CHECK(line["baseline_rmse"].get<double>() == Approx(5));
  CHECK(line["test_r2"].get<double>() ==
        Approx(1 - std::pow(line["test_rmse"].get<double>(), 2) / 9));
}

TEST_CASE("the scores of three ranks are those of the probabilities that the model predicts") {
  const Trainer trainer;
  Rows test{{"x", "y"}};
  for (int i = 0; i < 23; ++i)
    test.push_back({std::to_string(6 * i + 0.25), i % 3 == 0 ? "rare" : "usual"});
  const nlohmann::json line =
      last_metrics(trainer, with_rare_class(),
                   {"--ranks=3", "--test-data", trainer.write("test.csv", csv(test))});

  const Strings lines = trainer.predict(csv(test), {"--probabilities"}).out.lines();
  REQUIRE(lines.size() == test.size());
  CHECK(lines[0] == "line,y,probability,probability_rare,probability_usual");
  std::vector<common::ScoredRow> rows;
  for (std::size_t i = 1; i < lines.size(); ++i) {
    const Strings cells = cells_in(lines[i]);
    CHECK(std::stod(cells.at(3)) + std::stod(cells.at(4)) == Approx(1));
    rows.push_back(
        {test[i][1] == "usual" ? 1.0 : 0.0, cells[1] == "usual" ? 1.0 : 0.0, std::stod(cells[4])});
  }
  CHECK(line["test_auc"] == common::roc_auc(rows));
  CHECK(line["test_balanced_accuracy"] ==
        common::balanced_accuracy(common::count_classes(rows, 2)));
}

TEST_CASE("--probabilities keeps the names of classes as text, and needs classes") {
  const Trainer trainer;
  Rows rows = with_rare_class();
  for (Strings& row : rows) row[1] = row[1] == "rare" ? "\"a,b;=c\"" : row[1];
  trainer.weights(csv(rows), {"--max-steps=0"});
  CHECK(trainer.predict("x\n1\n", {"--probabilities"}).out == has(",\"probability_a,b;'=c\","));
  trainer.weights(csv(plants()), {"--max-steps=0", "--task=regression", "--label=mass"});
  check_refused(trainer.predict(csv(plants()), {"--probabilities"}), "has no classes");
}
