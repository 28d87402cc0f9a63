// Tests that the trainer's own choices cope with awkward tables.

#include <cmath>

#include "generated_tables.hpp"

using namespace lockstep;
using namespace test;
using std::to_string;

namespace {

/// The label is `10 a + 10 b`, from 0 to 20, until `spoil` changes the row.
std::string sums(const std::function<void(int, Strings&)>& spoil) {
  Uniform uniform;
  return table_of({"a", "b", "sum"}, 300, [&](int i) {
    const double a = uniform();
    const double b = uniform();
    Strings row{to_string(a), to_string(b), to_string(10 * a + 10 * b)};
    spoil(i, row);
    return row;
  });
}

void check_learns_sums(const std::string& content) {
  const AutoTrainer trainer;
  trainer.fit(content, {"--task=regression"});
  const Strings found = trainer.predicted("a,b\n0.2,0.2\n0.2,0.8\n0.8,0.8\n");
  REQUIRE(found.size() == 3);
  for (int i = 0; i < 3; ++i) CHECK(std::abs(std::stod(found[i]) - (4 + 6 * i)) < 1);
}

}  // namespace

TEST_CASE("far-out cells do not flatten their column") {
  check_learns_sums(sums([](int i, Strings& row) {
    if (i % 50 == 7) row[1] = "999999999999";
  }));
}

TEST_CASE("far-out labels do not flatten the others") {
  check_learns_sums(sums([](int i, Strings& row) {
    if (i == 7 || i == 8) row[2] = "100000";
  }));
}

TEST_CASE("a new value in a column that is nearly constant does little harm") {
  const AutoTrainer trainer;
  Uniform uniform;
  trainer.fit(table_of({"a", "gauge", "y"}, 200,
                       [&](int i) {
                         const double a = uniform();
                         return Strings{to_string(a), i % 50 == 3 ? "1.001" : "1",
                                        to_string(10 * a)};
                       }),
              {"--task=regression"});
  CHECK(std::abs(std::stod(trainer.predicted("a,gauge\n0.5,50\n").at(0)) - 5) < 3);
}

TEST_CASE("a rare class is found, unless the user turns the class weights off") {
  // A row with a > 0.9 is a fraud one time in four, so that is never the likelier class.
  const std::string content = table_of({"a", "fraud"}, 800, [](int i) {
    const int place = i * 37 % 800;
    return Strings{to_string(place / 800.0), place >= 720 && place % 4 == 0 ? "yes" : "no"};
  });
  const AutoTrainer trainer;
  // The frauds are too few to validate on, but the user may insist.
  CHECK(trainer.fit(content).out == has("--class-weight balanced --epochs 30"));
  CHECK(trainer.predicted("a\n0.3\n0.95\n") == Strings{"no", "yes"});
  trainer.fit(content, {"--epochs=auto"});
  CHECK(trainer.predicted("a\n0.3\n0.95\n") == Strings{"no", "yes"});
  trainer.fit(content, {"--class-weight=none"});
  CHECK(trainer.predicted("a\n0.3\n0.95\n") == Strings{"no", "no"});
  check_refused(
      trainer.attempt(content, {"--label=a", "--task=regression", "--class-weight=balanced"}),
      "needs classes");
}

TEST_CASE("smoothed labels bound the probabilities, unless the user turns the smoothing off") {
  const std::string content = table_of({"a", "side"}, 200, [](int i) {
    const int place = i * 37 % 200;
    return Strings{to_string(place / 200.0), place < 100 ? "left" : "right"};
  });
  const AutoTrainer trainer;
  const auto probability = [&](const Strings& flags) {
    trainer.fit(content, flags);
    const std::string line = trainer.predict("a\n0.2\n").out.lines().at(1);
    return std::stod(line.substr(line.rfind(',') + 1));
  };
  CHECK(std::abs(probability({}) - 0.975) < 0.015);
  CHECK(std::abs(probability({"--label-smoothing=0.4", "--class-weight=balanced"}) - 0.8) < 0.05);
  CHECK(probability({"--label-smoothing=0"}) > 0.995);
  CHECK(probability({"--validation=0"}) > 0.995);
  CHECK(probability({"--hidden=none"}) > 0.995);
  check_refused(
      trainer.attempt(content, {"--label=a", "--task=regression", "--label-smoothing=0.1"}),
      "needs classes");
}

TEST_CASE("a date gives its weekday and its season, also beyond the training dates") {
  const AutoTrainer trainer;
  const auto learn = [&](const std::function<std::string(int)>& label_of) {
    trainer.fit(table_of({"day", "shop"}, 300, [&](int i) {
      const int day = i * 389 % 1096;
      return Strings{date_after(day), label_of(day)};
    }));
  };
  learn([](int day) { return day % 7 >= 5 ? "shut" : "open"; });
  CHECK(trainer.predicted("day\n2024-03-01\n2024-03-02\n2024-03-03\n2024-03-04\n1969-12-27\n") ==
        Strings{"open", "shut", "shut", "open", "shut"});
  learn([](int day) { return day % 365 > 120 && day % 365 < 240 ? "open" : "shut"; });
  CHECK(trainer.predicted("day\n2024-02-01\n2024-07-01\n2024-11-15\n") ==
        Strings{"shut", "open", "shut"});
}

TEST_CASE("a column of many repeating categories is learnt") {
  Uniform uniform;
  const AutoTrainer trainer;
  trainer.fit(table_of({"shop", "noise", "kind"}, 2000,
                       [&](int i) {
                         const int shop = i / 8;
                         return Strings{"shop " + std::string{static_cast<char>('a' + shop / 26),
                                                              static_cast<char>('a' + shop % 26)},
                                        to_string(uniform()), shop * shop % 7 < 2 ? "x" : "y"};
                       }),
              {"--max-steps=200"});
  CHECK(trainer.metric("test_accuracy").back() > 0.95);
}

TEST_CASE("the trainer says what it chose, and giving that as flags changes nothing") {
  const std::string content = sums([](int, Strings&) {});
  const AutoTrainer trainer;
  Strings flags{"--task=regression", "--max-steps=40"};
  const std::string out = trainer.fit(content, flags).out.text;
  const StateDict chosen = trainer.saved();
  const std::size_t start = out.find("chose ") + 6;
  const Text choices{out.substr(start, out.find('\n', start) - start)};
  CHECK(choices == has("--optimizer adamw"));
  CHECK(choices == has("--epochs auto"));
  CHECK(choices.text.find("--hidden") == std::string::npos);

  std::istringstream words(choices.text);
  for (std::string word; words >> word;) flags.push_back(word);
  CHECK(trainer.fit(content, flags).out.text.find("chose") == std::string::npos);
  CHECK(gap(trainer.saved(), chosen) == 0);
  flags.emplace_back("--weight-decay=0");
  trainer.fit(content, flags);
  CHECK(gap(trainer.saved(), chosen) > 1e-3);

  for (const char* flag : {"--lr=0.01", "--momentum=0.5"})
    CHECK(trainer.fit(content, {flags[0], flags[1], flag}).out == has("--optimizer sgd"));
}

TEST_CASE("a collapsed run keeps the old model, but a table with nothing to learn is no error") {
  const AutoTrainer trainer;
  Uniform uniform;
  trainer.fit(table_of({"a", "coin"}, 200, [&](int) {
    return Strings{to_string(uniform()), uniform() < 0.5 ? "heads" : "tails"};
  }));
  const std::string before = read_file(trainer.model);
  const Strings reckless{"--task=regression", "--optimizer=adamw", "--lr=30",
                         "--weight-decay=0",  "--epochs=5",        "--checkpoint",
                         trainer / "state"};
  for (int repeat = 0; repeat < 2; ++repeat)
    check_refused(trainer.attempt(sums([](int, Strings&) {}), reckless), "diverged and collapsed");
  CHECK(read_file(trainer.model) == before);
}
