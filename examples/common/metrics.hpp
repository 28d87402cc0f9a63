#pragma once

// The figures that a trainer measures. The program decides which scores there are beside the loss.

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace common {

/// Describes one score on the test set.
struct Metric {
  /// Where it is shown. The metrics file gets every metric.
  enum class Use : std::uint8_t {
    EachEpoch,  ///< In each epoch's line, in the report's chart, and in the summary at the end.
    Summary,    ///< Only in the summary.
    Baseline,   ///< Only in the chart. It is the first metric's baseline, and must come last.
  };

  std::string key;           ///< Its key in the metrics file, such as "test_accuracy".
  std::string name;          ///< Its name within a sentence, such as "accuracy" or "RMSE".
  bool is_fraction = false;  ///< Whether it lies from 0 to 1, and is shown as a percentage.
  Use use = Use::EachEpoch;
};

/// The scores that a program reports. There may be none.
struct Scoring {
  std::vector<Metric> metrics;            ///< The first is the report's headline figure.
  std::string chart_title;                ///< The title of the report's chart.
  std::string baseline = {};              ///< Says how the baseline predicts, if there is one.
  std::vector<std::string> classes = {};  ///< The names of a classifier's classes.
};

/// How a classifier did on one class.
struct ClassCounts {
  std::int64_t rows = 0;       ///< The test rows that have this class.
  std::int64_t predicted = 0;  ///< The test rows for which it was predicted.
  std::int64_t correct = 0;

  /// It is NaN if the class has no rows.
  double recall() const { return correct_share_of(rows); }
  /// It is NaN if the class was never predicted.
  double precision() const { return correct_share_of(predicted); }

  double correct_share_of(std::int64_t all) const {
    return all > 0 ? static_cast<double>(correct) / static_cast<double>(all) : std::nan("");
  }
};

/// The number of test rows that have the class `actual`, and for which `predicted` was predicted.
struct ConfusionCell {
  std::size_t actual;
  std::size_t predicted;
  std::int64_t rows;
};

/// A test row's label in a regression, and the model's prediction of it.
struct Prediction {
  double actual;
  double predicted;
};

/// What the summary at the end of a run shows beside the scores. Any part may be empty.
struct ScoreDetails {
  std::vector<double> baselines;  ///< What the baseline gets for the first so many metrics.
  std::vector<ClassCounts> classes;
  std::vector<ConfusionCell> confusion;  ///< Only the cells that are not zero.
  std::vector<Prediction> predictions;   ///< A sample of the test rows.
};

/// The model's results on the test set.
struct Evaluation {
  double loss = 0;
  std::vector<double> scores;  ///< One value for each of `Scoring::metrics`.
  std::int64_t samples = 0;
  ScoreDetails details = {};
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
