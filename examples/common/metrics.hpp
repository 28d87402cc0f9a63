#pragma once

// The figures that a trainer measures. The program decides which scores there are beside the loss.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace common {

/// Describes one score on the test set.
struct Metric {
  std::string key;           ///< Its key in the metrics file, such as "test_accuracy".
  std::string name;          ///< Its name within a sentence, such as "accuracy" or "RMSE".
  bool is_fraction = false;  ///< Whether it lies from 0 to 1, and is shown as a percentage.
};

/// The scores that a program reports. There may be none.
struct Scoring {
  std::vector<Metric> metrics;  ///< The first is the report's headline figure.
  std::string chart_title;      ///< The title of the report's chart, which shows them all.
};

/// The model's results on the test set.
struct Evaluation {
  double loss = 0;
  std::vector<double> scores;  ///< One value for each of `Scoring::metrics`.
  std::int64_t samples = 0;
  std::optional<double> validation_loss = {};  ///< That of the same weights, if there is one.
};

/// The results of one epoch.
struct EpochRecord {
  double epochs = 0;  ///< The epochs trained so far. It has a fraction if --max-steps ended one.
  double train_loss = 0;
  Evaluation test;
  double samples_per_second = 0;
};

}  // namespace common
