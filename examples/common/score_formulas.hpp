#pragma once

// The formulas of the scores. Each gives what scikit-learn's function of that purpose gives.

#include <compare>
#include <vector>

#include "metrics.hpp"

namespace common {

/// One test row's label and prediction. A class is given by its index.
struct ScoredRow {
  double actual;
  double predicted;
  double margin = 0;  ///< With two classes, the second logit less the first.

  auto operator<=>(const ScoredRow&) const = default;
};

double rmse(const std::vector<ScoredRow>& rows);
double mae(const std::vector<ScoredRow>& rows);
/// It is NaN for one row. If the labels are all equal, it is 1 without errors and 0 with any.
double r_squared(const std::vector<ScoredRow>& rows);

std::vector<ClassCounts> count_classes(const std::vector<ScoredRow>& rows, std::int64_t classes);
/// The cells of the confusion matrix that are not zero.
std::vector<ConfusionCell> confusion_of(const std::vector<ScoredRow>& rows);
double accuracy(const std::vector<ClassCounts>& classes);
/// The mean recall of the classes that have rows.
double balanced_accuracy(const std::vector<ClassCounts>& classes);
/// The chance that a row of class 1 has a larger margin than a row of class 0, where a tie counts
/// half. It is NaN unless both classes have rows.
double roc_auc(std::vector<ScoredRow> rows);

}  // namespace common
