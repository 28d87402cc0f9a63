#pragma once

// Pictures of a model's predictions, drawn as SVG.

#include "../metrics.hpp"

namespace common::report {

/// Returns an HTML figure of the confusion matrix, for the classes that are `shown`. Predictions of
/// any other class share one more column.
std::string draw_confusion(const std::vector<std::string>& names, const ScoreDetails& details,
                           const std::vector<std::size_t>& shown);

/// Returns an HTML figure of predicted against true values, or nothing if none is finite.
std::string draw_predictions(std::vector<Prediction> predictions);

}  // namespace common::report
