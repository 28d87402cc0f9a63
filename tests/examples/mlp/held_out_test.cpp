// Which rows lockstep-mlp tests on.

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "../../../examples/mlp/row_filter.hpp"
#include "../../../examples/mlp/table/split.hpp"
#include "tables.hpp"

using namespace test;

namespace {

using RowKeys = std::vector<std::uint64_t>;

RowKeys keys_between(std::uint64_t first, std::uint64_t end) {
  RowKeys keys;
  for (std::uint64_t i = first; i < end; ++i) keys.push_back(mlp::Split::hash(i));
  return keys;
}

/// A header, and rows that all differ. Their labels are so irregular that the baseline's error
/// tells which of them were tested.
Rows measurements(int first, int end) {
  Rows rows{{"a", "b", "y"}};
  for (int i = first; i < end; ++i) {
    rows.push_back({std::to_string(i * 37 % 211 + 0.5), std::to_string(i * 53 % 97 + 0.25),
                    std::to_string(mlp::Split::hash(i) % 1000)});
  }
  return rows;
}

Rows followed_by(Rows rows, const Rows& more) {
  rows.insert(rows.end(), more.begin() + 1, more.end());
  return rows;
}

Rows sorted_rows(Rows rows, std::size_t column) {
  std::stable_sort(rows.begin() + 1, rows.end(),
                   [&](const Strings& a, const Strings& b) { return a[column] < b[column]; });
  return rows;
}

/// 50 days in order. The label is 11 on the last ten, and has a mean of 1 on the others.
Rows daily_rows() {
  Rows rows{{"day", "noise", "y"}};
  for (int i = 0; i < 50; ++i) {
    rows.push_back({"2024-0" + std::to_string(1 + i / 10) + "-" + std::to_string(13 + i % 10),
                    std::to_string(i * 37 % 53 + 0.5),
                    i >= 40      ? "11"
                    : i % 2 == 0 ? "0"
                                 : "2"});
  }
  return rows;
}

struct SplitTrainer : Trainer {
  Outcome fit(const Rows& rows, Strings flags = {}) const {
    flags.insert(flags.end(), {"--task=regression", "--epochs=1", "--metrics", metrics});
    return train(csv(rows), flags);
  }
  Outcome go_on(const Rows& rows, Strings flags = {}) const {
    flags.insert(flags.end(), {"--data", write("more.csv", csv(rows)), "--load", model, "--save",
                               model, "--epochs=1", "--metrics", metrics});
    return with(flags);
  }
  Outcome evaluate(const Rows& rows) const {
    return with({"--load", model, "--evaluate", "--test-data", write("test.csv", csv(rows))});
  }
  double baseline() const {
    return nlohmann::json::parse(Text{read_file(metrics)}.lines().back()).at("baseline_rmse");
  }

  std::string metrics = *this / "metrics.jsonl";
};

}  // namespace

TEST_CASE("rows without repeats are split as the seed alone splits them") {
  const std::vector<bool> held = mlp::hold_out({keys_between(0, 103)}, mlp::kTestShare, 7);
  for (int row = 0; row < 103; ++row) CHECK(held[row] == mlp::Split{7}.is_test(row));
}

TEST_CASE("any share is held out in whole groups") {
  RowKeys keys(600);
  for (int row = 0; row < 600; ++row) keys[row] = row % 200;
  for (const double share : {0.1, 0.3, 0.75}) {
    const std::vector<bool> held = mlp::hold_out({keys}, share, 1);
    CHECK(std::count(held.begin(), held.end(), true) == std::lround(600 * share));
    CHECK(std::equal(held.begin() + 200, held.end(), held.begin()));
  }
}

TEST_CASE("the latest rows are held out, without dividing a day or repeating an earlier row") {
  const auto latest = [](const RowKeys& keys, const Numbers& times) {
    std::string marks;
    for (const bool held : mlp::hold_out({keys, times}, 0.3, 0)) marks += held ? 'x' : '.';
    return marks;
  };
  const RowKeys different = keys_between(0, 10);
  CHECK(latest(different, {9, 8, 7, 6, 5, 4, 3, 2, 1, 0}) == "xxx.......");
  CHECK(latest(different, {0, 1, 2, 3, 4, 5, 6, 6, 6, 6}) == "......xxxx");
  CHECK(latest(different, {0, 1, 2, 3, 3, 3, 3, 3, 4, 5}) == "........xx");
  CHECK(latest({0, 1, 2, 3, 4, 5, 6, 7, 0, 9}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}) == ".......x.x");
}

TEST_CASE("the filter finds every training row and no test row, but is too coarse to list rows") {
  const RowKeys training = keys_between(0, 4000);
  const RowKeys test = keys_between(4000, 24'000);
  const RowKeys others = keys_between(24'000, 44'000);
  mlp::RowFilter filter;
  filter.add(training, test);
  const auto found = [&](const RowKeys& keys) {
    return std::ranges::count_if(keys, [&](std::uint64_t key) { return filter.contains(key); });
  };
  CHECK(found(training) == 4000);
  CHECK(found(test) == 0);
  CHECK(found(others) > 0);
  CHECK(found(others) < 30);
  CHECK_FALSE(filter.overlaps(others));
  CHECK(filter.overlaps(keys_between(3995, 5000)));

  filter.add(test, {});
  CHECK(found(training) + found(test) == 24'000);
}

TEST_CASE("repeated rows train or test together, unless the table's rows must repeat") {
  const SplitTrainer t;
  const Rows once = measurements(0, 50);
  t.fit(once);
  const double expected = t.baseline();
  Rows respelt = once;
  for (std::size_t i = 1; i < respelt.size(); ++i) respelt[i][0] += "00";
  const Rows shifted = followed_by(once, sorted_rows(respelt, 0));
  CHECK(t.fit(shifted).out == has("50 of 100 are different"));
  CHECK(t.baseline() == doctest::Approx(expected));

  Rows few = measurements(0, 100);
  for (int i = 1; i <= 100; ++i)
    few[i] = {std::string(1, 'a' + i % 5), std::string(1, 'k' + i % 7), few[i][2]};
  const Text out = t.fit(few).out;
  CHECK(out == has("80 training and 20 test samples"));
  CHECK(out == has("must repeat"));
  check_refused(t.fit(few, {"--test-data", t.write("same.csv", csv(few))}),
                "the training rows themselves");

  const Rows twenty = measurements(0, 20);
  CHECK(t.fit(followed_by(followed_by(twenty, twenty), twenty)).out ==
        has("20 of 60 are different"));
}

TEST_CASE("rows in date order are tested on the latest") {
  const SplitTrainer t;
  Rows rows = daily_rows();
  CHECK(t.fit(rows).out == has("the latest by 'day'"));
  CHECK(t.baseline() == doctest::Approx(10));
  t.go_on(sorted_rows(rows, 1));
  CHECK(t.baseline() == doctest::Approx(10));

  std::reverse(rows.begin() + 1, rows.end());
  rows[20][0] = "";
  t.fit(rows);
  CHECK(t.baseline() == doctest::Approx(10));
  std::swap(rows[30], rows[31]);
  t.fit(rows);
  CHECK(t.baseline() == doctest::Approx(10));
  t.fit(sorted_rows(daily_rows(), 1), {"--split=last"});
  CHECK(t.baseline() == doctest::Approx(10));
  t.fit(rows, {"--split=random"});
  CHECK(t.baseline() < 6);
  t.fit(sorted_rows(daily_rows(), 1));
  CHECK(t.baseline() < 9);
  t.fit(daily_rows(), {"--split=last", "--ignore=day"});
  CHECK(t.baseline() == doctest::Approx(10));
}

TEST_CASE("--load tests on no row that has trained the model, however the file has changed") {
  const SplitTrainer t;
  const Rows rows = measurements(0, 100);
  t.fit(rows);
  const double expected = t.baseline();
  CHECK(t.go_on(sorted_rows(rows, 0)).out == has("80 training and 20 test samples"));
  CHECK(t.baseline() == doctest::Approx(expected));

  // If any of the 30 test rows had trained in an earlier run, fewer than 30 would be unseen now.
  const Rows extended = sorted_rows(followed_by(rows, measurements(100, 150)), 1);
  CHECK(t.go_on(extended).out == has("120 training and 30 test samples"));
  CHECK(t.evaluate(extended).out == has(": 30 test samples"));
}

TEST_CASE("--evaluate and --test-data leave out the rows that train the model") {
  const SplitTrainer t;
  const Rows rows = measurements(0, 100);
  const std::string overlapping = t.write("overlapping.csv", csv(measurements(90, 120)));
  CHECK(t.fit(rows, {"--test-data", overlapping}).out == has("100 training and 20 test samples"));
  const Text mixed = t.evaluate(measurements(60, 130)).out;
  CHECK(mixed == has(": 30 test samples"));
  CHECK(mixed == has("40 rows that the model has trained on"));
  CHECK(t.evaluate(measurements(100, 200)).out == has(": 100 test samples"));
  CHECK(t.go_on(measurements(115, 150), {"--test-data", overlapping}).out ==
        has("35 training and 15 test samples"));

  Rows remeasured = measurements(0, 10);
  remeasured[1][2] = remeasured[2][2] = "0.5";
  CHECK(SplitTrainer().fit(rows, {"--test-data", t.write("again.csv", csv(remeasured))}).out ==
        has("100 training and 2 test samples"));

  check_refused(t.evaluate(rows), "each repeats a training row");
  check_refused(t.go_on(rows), "has no rows to test on");
  check_refused(t.fit(rows, {"--test-data", overlapping, "--split=last"}), "no rows to choose");
}

TEST_CASE("a model without a record of its rows keeps the seed's split") {
  const SplitTrainer t;
  t.fit(daily_rows(), {"--split=random"});
  const double expected = t.baseline();
  auto description =
      nlohmann::json::parse(lockstep::data::load_safetensors_metadata(t.model).at("lockstep-mlp"));
  const auto save_description = [&] {
    lockstep::data::save_safetensors(t.model, lockstep::data::load_safetensors(t.model),
                                     {{"lockstep-mlp", description.dump()}});
  };
  description["training"]["filters"][0] = "xy";
  save_description();
  check_refused(t.go_on(daily_rows()), "the record of its training rows is damaged");

  description.erase("training");
  save_description();
  for (int run = 0; run < 2; ++run) {
    CHECK(t.go_on(daily_rows()).code == 0);
    CHECK(t.baseline() == doctest::Approx(expected));
  }
  check_refused(t.go_on(daily_rows(), {"--split=last"}), "the other --split");
}
