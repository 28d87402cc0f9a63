#include "score_formulas.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace common {
namespace {

template <class Term>
double mean_over(const std::vector<ScoredRow>& rows, const Term& term) {
  double total = 0;
  for (const ScoredRow& row : rows) total += term(row);
  return total / static_cast<double>(rows.size());
}

double squared_error(const ScoredRow& row) {
  return (row.predicted - row.actual) * (row.predicted - row.actual);
}

}  // namespace

double rmse(const std::vector<ScoredRow>& rows) {
  return std::sqrt(mean_over(rows, squared_error));
}

double mae(const std::vector<ScoredRow>& rows) {
  return mean_over(rows, [](const ScoredRow& row) { return std::abs(row.predicted - row.actual); });
}

double r_squared(const std::vector<ScoredRow>& rows) {
  if (rows.size() < 2) return std::nan("");
  // Starting from one label makes the mean of equal labels exact.
  const double first = rows[0].actual;
  const double mean =
      first + mean_over(rows, [&](const ScoredRow& row) { return row.actual - first; });
  const double variance =
      mean_over(rows, [&](const ScoredRow& row) { return squared_error({row.actual, mean}); });
  const double error = mean_over(rows, squared_error);
  if (variance == 0) return error == 0 ? 1 : 0;
  return 1 - error / variance;
}

std::vector<ClassCounts> count_classes(const std::vector<ScoredRow>& rows, std::int64_t classes) {
  std::vector<ClassCounts> counts(classes);
  for (const ScoredRow& row : rows) {
    ClassCounts& actual = counts.at(static_cast<std::size_t>(row.actual));
    ++actual.rows;
    ++counts.at(static_cast<std::size_t>(row.predicted)).predicted;
    actual.correct += row.actual == row.predicted ? 1 : 0;
  }
  return counts;
}

std::vector<ConfusionCell> confusion_of(const std::vector<ScoredRow>& rows) {
  std::map<std::pair<std::size_t, std::size_t>, std::int64_t> counts;
  for (const ScoredRow& row : rows)
    ++counts[{static_cast<std::size_t>(row.actual), static_cast<std::size_t>(row.predicted)}];
  std::vector<ConfusionCell> cells;
  cells.reserve(counts.size());
  for (const auto& [place, count] : counts) cells.push_back({place.first, place.second, count});
  return cells;
}

double accuracy(const std::vector<ClassCounts>& classes) {
  ClassCounts all;
  for (const ClassCounts& counts : classes) {
    all.rows += counts.rows;
    all.correct += counts.correct;
  }
  return all.recall();
}

double balanced_accuracy(const std::vector<ClassCounts>& classes) {
  double total = 0;
  double present = 0;
  for (const ClassCounts& counts : classes) {
    if (counts.rows == 0) continue;
    total += counts.recall();
    ++present;
  }
  return total / present;
}

double roc_auc(std::vector<ScoredRow> rows) {
  if (std::ranges::any_of(rows, [](const ScoredRow& row) { return std::isnan(row.margin); }))
    return std::nan("");
  std::ranges::sort(rows, {}, &ScoredRow::margin);
  std::array<double, 2> below{};
  double wins = 0;
  for (auto row = rows.begin(); row != rows.end();) {
    std::array<double, 2> tied{};
    for (const double margin = row->margin; row != rows.end() && row->margin == margin; ++row)
      ++tied[row->actual == 1 ? 1 : 0];
    wins += tied[1] * (below[0] + tied[0] / 2);
    below = {below[0] + tied[0], below[1] + tied[1]};
  }
  return below[0] > 0 && below[1] > 0 ? wins / (below[0] * below[1]) : std::nan("");
}

}  // namespace common
