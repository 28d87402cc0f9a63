#include "scores.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include <lockstep/lockstep.hpp>

#include "../common/report/chart.hpp"
#include "../common/score_formulas.hpp"

namespace mlp {
namespace {

using namespace lockstep;
using common::ScoredRow;

constexpr std::size_t kMaxPlottedPredictions = 500;

/// Appends the three numbers of a `ScoredRow` for each row of a batch.
void add_scored_rows(const ModelSpec& spec, const Tensor& outputs, const Tensor& targets,
                     std::vector<double>& numbers) {
  const std::vector<double> values = outputs.to_vector<double>();
  const std::int64_t width = outputs.size(1);
  auto row = values.begin();
  for (const double target : targets.to_vector<double>()) {
    if (spec.is_regression()) {
      numbers.insert(numbers.end(), {label_of(spec, target), label_of(spec, *row), 0.0});
    } else {
      const auto best = static_cast<double>(std::max_element(row, row + width) - row);
      numbers.insert(numbers.end(), {target, best, width == 2 ? row[1] - row[0] : 0.0});
    }
    row += width;
  }
}

/// Gathers all replicas' rows. They are sorted, so that no sum depends on the number of ranks.
std::vector<ScoredRow> gather_scored_rows(const std::vector<double>& own,
                                          const dist::ProcessGroup& replicas) {
  const std::vector<double> all = replicas.all_gather(tensor(own)).to_vector<double>();
  std::vector<ScoredRow> rows;
  rows.reserve(all.size() / 3);
  for (std::size_t i = 0; i < all.size(); i += 3) rows.push_back({all[i], all[i + 1], all[i + 2]});
  // A NaN cannot be sorted.
  if (std::ranges::none_of(all, [](double value) { return std::isnan(value); }))
    std::sort(rows.begin(), rows.end());
  return rows;
}

/// The scores that have a baseline, in the order of `scoring_of`.
std::vector<double> scores_of(const ModelSpec& spec, const std::vector<ScoredRow>& rows) {
  if (spec.is_regression()) return {rmse(rows), mae(rows), r_squared(rows)};
  const std::vector<common::ClassCounts> classes = count_classes(rows, spec.target.width());
  std::vector<double> scores{accuracy(classes), balanced_accuracy(classes)};
  if (classes.size() == 2) scores.push_back(roc_auc(rows));
  return scores;
}

std::string describe_baseline(const ModelSpec& spec) {
  const double guess = spec.record.baseline.value_or(0);
  if (spec.is_regression())
    return concat("the baseline always predicts the training mean, ", std::setprecision(5), guess);
  return concat("the baseline always guesses the commonest class, ",
                excerpt(spec.target.categories.at(static_cast<std::size_t>(guess))));
}

}  // namespace

common::Criterion loss_of(const ModelSpec& spec) {
  return [regression = spec.is_regression()](const Tensor& outputs, const Tensor& targets) {
    return regression ? mse_loss(outputs, targets)
                      : cross_entropy(outputs, targets, {.ignore_index = std::nullopt});
  };
}

common::Scoring scoring_of(const ModelSpec& spec) {
  using Use = common::Metric::Use;
  common::Scoring scoring;
  scoring.baseline = describe_baseline(spec);
  if (spec.is_regression()) {
    scoring.metrics = {{"test_rmse", "RMSE"},
                       {"test_mae", "MAE"},
                       {"test_r2", "R²", false, Use::Summary},
                       {"baseline_rmse", "baseline RMSE", false, Use::Baseline}};
    scoring.chart_title =
        "Test error" + (spec.target.name.empty() ? "" : " in " + excerpt(spec.target.name));
    return scoring;
  }
  scoring.metrics = {{"test_accuracy", "accuracy", true},
                     {"test_balanced_accuracy", "balanced accuracy", true, Use::Summary}};
  if (spec.target.width() == 2)
    scoring.metrics.push_back({"test_auc", "ROC AUC", false, Use::Summary});
  scoring.metrics.push_back({"baseline_accuracy", "baseline", true, Use::Baseline});
  scoring.chart_title = "Accuracy, %";
  scoring.classes = spec.target.categories;
  return scoring;
}

common::Evaluation evaluate(nn::Layer& net, const Data& data, const dist::ProcessGroup& replicas) {
  const ModelSpec& spec = data.spec;
  const common::Criterion loss = loss_of(spec);
  std::vector<double> own;
  common::Evaluation test =
      common::evaluate(net, data.test, replicas, [&](const Tensor& outputs, const Tensor& y) {
        add_scored_rows(spec, outputs, y, own);
        return loss(outputs, y);
      });
  std::vector<ScoredRow> rows = gather_scored_rows(own, replicas);
  test.scores = scores_of(spec, rows);
  if (spec.is_regression()) {
    for (const ScoredRow& row : common::report::subsampled(rows, kMaxPlottedPredictions))
      test.details.predictions.push_back({row.actual, row.predicted});
  } else {
    test.details.classes = count_classes(rows, spec.target.width());
    test.details.confusion = confusion_of(rows);
  }

  for (ScoredRow& row : rows) row = {row.actual, spec.record.baseline.value_or(0), 0};
  test.details.baselines = scores_of(spec, rows);
  test.scores.push_back(test.details.baselines[0]);
  return test;
}

}  // namespace mlp
