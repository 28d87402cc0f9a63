#include <algorithm>
#include <functional>

#include <nlohmann/json.hpp>
#include <sys/stat.h>

#include "../tables.hpp"

using namespace lockstep;
using namespace test;

namespace {

Rows with_cell(int line, int column, const std::string& cell) {
  Rows rows = plants();
  rows[line - 1][column] = cell;
  return rows;
}

/// Returns the plants with a new first column, whose cell in data row `i` is `cell(i)`.
Rows with_column(const std::string& name, const std::function<std::string(int)>& cell) {
  Rows rows = plants();
  for (int i = 0; i < std::ssize(rows); ++i) {
    rows[i].insert(rows[i].begin(), i == 0 ? name : cell(i - 1));
  }
  return rows;
}

Rows changed(int column, const std::function<std::string(std::string)>& change) {
  Rows rows = plants();
  for (std::size_t i = 1; i < rows.size(); ++i) rows[i][column] = change(rows[i][column]);
  return rows;
}

nlohmann::json stored_column(const Trainer& trainer, int index) {
  return nlohmann::json::parse(data::load_safetensors_metadata(trainer.model).at("lockstep-mlp"))
      .at("table")
      .at("columns")
      .at(index);
}

}  // namespace

TEST_CASE("a table trains, and the summary says how each column was read") {
  const Trainer trainer;
  const Outcome outcome = trainer.train(csv(with_cell(5, 1, "NA")), {"--label", "Kind"});
  CHECK(outcome.out == has("48 training and 12 test samples"));
  CHECK(outcome.out == has("'length'  number, mean "));
  CHECK(outcome.out == has("; 1 missing"));
  CHECK(outcome.out == has("'soil'    3 categories: 'clay', 'peat', 'sand'"));
  CHECK(outcome.out == has("'kind'    the label: 3 classes: 'fern', 'moss', 'érable'"));
  // The soil misleads in a few rows, but the length alone decides the label.
  CHECK(trainer.train(csv(plants()), {"--ignore=soil"}).out == has("accuracy 100.00%"));
  CHECK(trainer.train(csv(plants()), {"--epochs=2"}).out == has("6 steps are few"));
  CHECK(trainer.train(csv(with_cell(5, 3, "fren"))).out == has("only one row has 'fren'"));
}

TEST_CASE("a table's model does not depend on the ranks") {
  const Trainer trainer;
  const StateDict alone = trainer.weights(csv(plants()), {"--max-steps=10"});
  CHECK(gap(trainer.weights(csv(plants()), {"--max-steps=10", "--ranks=3"}), alone) <= 1e-6);
}

TEST_CASE("untidy files give the clean file's weights") {
  const Trainer trainer;
  const Rows clean = plants();
  const StateDict expected = trainer.weights(csv(clean));
  const auto check = [&](const char* what, const std::string& content, const Strings& flags = {}) {
    CHECK_MESSAGE(gap(trainer.weights(content, flags), expected) == 0, what);
  };
  std::string european = csv(changed(1, [](auto cell) { return cell.insert(1, "*"); }), ';');
  std::ranges::replace(european, '.', ',');
  std::ranges::replace(european, '*', '.');
  check("decimal commas, and points in thousands", european);
  check("commas in thousands",
        csv(changed(1, [](auto cell) { return '"' + cell.insert(1, ",") + '"'; })));
  check("a title", "Plants, by kind\n\nExported:,today,,\n" + csv(clean));
  check("no header", csv({clean.begin() + 1, clean.end()}));
  check("a title and no header", "Plants\n" + csv({clean.begin() + 1, clean.end()}), {"--label=4"});
  check("a label in capitals", csv(with_cell(4, 3, " ÉRABLE\u00a0")));
  check("a category in capitals", csv(with_cell(2, 2, "Clay")));
  check("a row without a label", csv(clean) + "1,2,chalk,\n");
  check("labels from 1", csv(changed(3, [](const auto& cell) {
          return cell == "fern" ? "1" : cell == "moss" ? "2.0" : "10";
        })));
  check("row numbers", csv(with_column("", [](int i) { return std::to_string(i); })));
  check("text ids", csv(with_column("tag", [](int i) { return "P" + std::to_string(i); })));
  check("a constant", csv(with_column("year", [](int) { return "2024"; })));
  check("an empty column", csv(with_column("notes", [](int) { return ""; })));
  check("a copy of the label", csv(with_column("name", [&](int i) { return clean[i + 1][3]; })));
  check("ignored columns", csv(with_column("a", [](int i) { return i == 7 ? "x" : "1"; })),
        {"--ignore", "A,1", "--ignore=a"});
}

TEST_CASE("--encoding names the encoding for training and predicting, and none is guessed") {
  const Trainer trainer;
  const StateDict expected = trainer.weights(csv(plants()));
  const Text predictions = trainer.predict(csv(plants())).out;
  const std::string windows = csv(
      changed(3, [](const std::string& cell) { return cell == "érable" ? "\xe9rable" : cell; }));
  CHECK(gap(trainer.weights(windows, {"--encoding=windows-1252"}), expected) == 0);
  CHECK(trainer.predict(windows, {"--encoding=windows-1252"}).out == predictions.text);

  for (const Outcome& outcome : {trainer.train(windows), trainer.predict(windows)}) {
    check_refused(outcome, "line 4");
    CHECK(outcome.err == has("--encoding"));
  }
  check_refused(trainer.train(windows, {"--encoding=klingon"}), "the encoding is unknown");
  check_refused(Trainer::with({"--data=generated", "--encoding=utf-16"}), "need a CSV file");
}

TEST_CASE("a far-out input does not stop the run, whichever rows are held out") {
  const Trainer trainer;
  for (const int line : {2, 3, 4, 5, 6})  // One of every five rows is held out.
    CHECK(trainer.train(csv(with_cell(line, 0, "1e12")), {"--epochs=1"}).code == 0);
}

TEST_CASE("scales come from the training rows alone") {
  const Trainer trainer;
  const std::string test = trainer.write("test.csv", "y,x\na,1000\n");
  CHECK(trainer.train("x,y\n1e15,a\n1000000000000004,b\n,b\n", {"--test-data", test}).err ==
        has("line 2, column 'x': '1000' is over a million standard deviations"));
  trainer.weights("x,y\n1,a\n5,b\n,b\n", {"--test-data", test, "--max-steps=0"});
  CHECK(stored_column(trainer, 0).at("mean").get<double>() == 3);
  CHECK(stored_column(trainer, 0).at("scale").get<double>() == 2);
  CHECK(stored_column(trainer, 0).at("flags_missing").get<bool>());

  // With one of five rows held out, the mean is that of the other four.
  trainer.weights("x,y\n1,a\n2,b\n4,a\n8,b\n16,a\n");
  const double held_out = 31 - 4 * stored_column(trainer, 0).at("mean").get<double>();
  CHECK(std::ranges::count(Numbers{1, 2, 4, 8, 16}, std::round(held_out * 1e6) / 1e6) == 1);
}

TEST_CASE("dates are numbers, and --categorical makes numbers categories") {
  const Trainer trainer;
  CHECK(trainer
            .train(csv(with_column("day",
                                   [](int i) { return "2024-03-" + std::to_string(1 + i % 28); })),
                   {"--split=random"})
            .out == has("date, sd 8."));
  const std::string months =
      csv(with_column("day", [](int i) { return std::to_string(1 + i % 2) + "/02/2024"; }));
  CHECK(trainer.train(months, {"--dates=month-first"}).out == has("date, sd 15."));
  CHECK(trainer.predict("day,length,mass,soil\n2/13/2024,1,1200,clay\n").code == 0);
  const std::string zones =
      csv(with_column("zone", [](int i) { return std::to_string(8 + i % 4); }));
  CHECK(trainer.train(zones, {"--categorical=zone"}).out ==
        has("4 categories: '8', '9', '10', '11'"));
  CHECK(trainer.train(csv(with_cell(9, 2, "500"))).out == has("categories: '500', 'clay'"));
}

TEST_CASE("what could be misread is refused, by line, column and cause") {
  const Trainer trainer;
  const auto check = [&](const std::string& content, const std::string& words,
                         const Strings& flags = {}) {
    check_refused(trainer.train(content, flags), words);
  };
  check(csv(with_cell(31, 1, "heavy")), "line 31, column 'mass': 'heavy' is not a number",
        {"--ranks=3"});
  check(csv(with_column("age", [](int i) { return i < 2 ? std::to_string(i) : "unknown"; })),
        "line 4, column 'age': 'unknown' is not a number");
  check(csv(with_cell(7, 0, "\"1,5\"")), "line 7, column 'length': '1,5' has another decimal mark");
  check(csv(with_cell(7, 0, "-inf")), "line 7, column 'length': '-inf' is too large");
  check(csv(with_cell(7, 0, "1,5")), "line 7 has 5 cells, but the table has 4 columns");
  check(csv(changed(1, [](const auto& cell) { return cell + " g"; })),
        "line 2, column 'mass': '1000 g' is neither a plain number");
  check(csv(with_column("day", [](int i) { return std::to_string(1 + i % 12) + "/02/2024"; })),
        "line 2, column 'day': '1/02/2024' could be two dates");
  check(csv(with_column("KIND", [](int) { return "x"; })), "columns 1 and 5 are both named");
  check(csv(plants()) + "Total,9000,,\n", "line 62 holds totals");
  check(csv(plants()), "has no column 'knd' for --label; it has 'length', 'mass'", {"--label=knd"});
  check(csv(plants()), "predict it with --task regression", {"--label=length"});
  check(csv(plants()), "is the label, so it cannot be given to --ignore", {"--ignore=kind"});
  check(csv(plants()), "line 2, column 'kind': 'fern' is not a number", {"--task=regression"});
  check(csv(plants()), "line 2, column 'kind': 'oak' is not among the classes",
        {"--test-data", trainer.write("test.csv", "length,mass,soil,kind\n1,2,clay,oak\n")});
  check(csv(plants()), "'0.0' has another decimal mark than the flag says", {"--decimal=comma"});
  check("", "is empty");
  check("a,b\n", "has a header, but no rows");
  check("a,b\n1,x\n2,x\n", "has only one class");

  const std::string grouped = "x;y\n1,250;a\n2,500;b\n3,750;a\n4,000;b\n5,250;a\n";
  check(grouped, "line 2, column 'x': '1,250' could have decimals or thousands");
  CHECK(trainer.train(grouped, {"--decimal=comma"}).out == has("mean 3."));
  const std::string doubtful = "x,2024,y\n1,2,a\n3,4,b\n5,6,a\n7,8,b\n9,9,a\n";
  check(doubtful, "line 1 could be a header or data");
  CHECK(trainer.train(doubtful, {"--header=yes"}).out == has("4 training and 1 test"));

  REQUIRE(mkfifo((trainer / "pipe").c_str(), 0600) == 0);
  check_refused(Trainer::with({"--data", trainer / "pipe"}), "may be read more than once");
}

TEST_CASE("regression reports errors and predicts in the label's units") {
  const Trainer trainer;
  Rows rows{{"x", "price"}};
  for (int i = 0; i < 100; ++i) {
    rows.push_back({std::to_string(i * 7 % 100), std::to_string(50'000 + 100 * (i * 7 % 100))});
  }
  const std::string test = trainer.write("test.csv", "x,price\n20,53000\n70,54000\n");
  trainer.weights(csv(rows), {"--task=regression", "--hidden=none", "--epochs=40", "--test-data",
                              test, "--metrics", trainer / "m"});
  const auto last = nlohmann::json::parse(Text{read_file(trainer / "m")}.lines().back());
  CHECK(last.at("test_mae").get<double>() == doctest::Approx(2000).epsilon(1e-3));
  CHECK(last.at("test_rmse").get<double>() == doctest::Approx(std::sqrt(5e6)).epsilon(1e-3));
  const Strings lines = trainer.predict("x\n20\n").out.lines();
  REQUIRE(lines.size() == 2);
  CHECK(lines[0] == "line,price");
  CHECK(std::stod(lines[1].substr(2)) == doctest::Approx(52'000).epsilon(1e-4));
}
