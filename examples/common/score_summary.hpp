#pragma once

// Puts an evaluation into words, for the terminal and for the report.

#include "metrics.hpp"

namespace common {

/// Formats a score as a percentage or with five digits. One that is not defined is shown as "n/a".
std::string format_score(double value, bool is_fraction);

/// Returns the indices of the classes that are among the labels or the predictions, in order. If
/// there are over `most`, it keeps those with the lowest recall.
std::vector<std::size_t> classes_to_show(const std::vector<ClassCounts>& classes, std::size_t most);

/// The loss and the main scores on one line, with the baseline beside the first score.
std::string describe_scores(const Scoring& scoring, const Evaluation& test);

/// Lines that give each score beside its baseline, and each class's recall and precision. There
/// are none if the evaluation has no baselines.
std::vector<std::string> summarise_scores(const Scoring& scoring, const Evaluation& test);

}  // namespace common
