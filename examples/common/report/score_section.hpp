#pragma once

#include "../metrics.hpp"

namespace common::report {

/// Returns the page's section of scores, baselines, classes and predictions. It is empty if the
/// evaluation has no baselines.
std::string score_section(const Scoring& scoring, const Evaluation& test);

}  // namespace common::report
