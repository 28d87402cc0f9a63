#pragma once

// Helpers for the tests that train on a generated table with the trainer's own choices.

#include <chrono>
#include <random>

#include <nlohmann/json.hpp>

#include "tables.hpp"

namespace test {

/// Uniform numbers from 0 to 1, which are the same with every standard library.
struct Uniform {
  double operator()() { return static_cast<double>(engine() % 10'000) / 10'000; }
  std::minstd_rand engine{7};
};

/// A table with the `header`, and `count` rows that `row_at(i)` makes.
template <class RowAt>
std::string table_of(const Strings& header, int count, RowAt row_at) {
  Rows rows{header};
  for (int i = 0; i < count; ++i) rows.push_back(row_at(i));
  return csv(rows);
}

/// The date that is `days` after Monday 4 January 2021.
inline std::string date_after(int days) {
  using namespace std::chrono;
  const year_month_day date{sys_days{year{2021} / 1 / 4} + std::chrono::days{days}};
  const auto padded = [](unsigned part) { return (part < 10 ? "-0" : "-") + std::to_string(part); };
  return std::to_string(int{date.year()}) + padded(unsigned{date.month()}) +
         padded(unsigned{date.day()});
}

/// Runs the trainer with a small model, and leaves every other setting to it.
struct AutoTrainer : Trainer {
  Outcome attempt(const std::string& content, Strings flags = {}) const {
    flags.insert(flags.begin(), {"--data", write("data.csv", content), "--save", model, "--metrics",
                                 *this / "metrics", "--hidden=32"});
    return with(flags);
  }
  Outcome fit(const std::string& content, const Strings& flags = {}) const {
    Outcome outcome = attempt(content, flags);
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    return outcome;
  }
  lockstep::StateDict saved() const { return lockstep::data::load_safetensors(model); }

  /// The value of `key` in each line of the metrics file.
  Numbers metric(const char* key) const {
    Numbers values;
    for (const std::string& line : Text{read_file(*this / "metrics")}.lines())
      values.push_back(nlohmann::json::parse(line).at(key).get<double>());
    return values;
  }
  /// The saved model's prediction for each row.
  Strings predicted(const std::string& content) const {
    const Strings lines = predict(content).out.lines();
    Strings labels;
    for (std::size_t i = 1; i < lines.size(); ++i) {
      const std::size_t start = lines[i].find(',') + 1;
      labels.push_back(lines[i].substr(start, lines[i].find(',', start) - start));
    }
    return labels;
  }
};

}  // namespace test
