#pragma once

// Turns the values of a table or a matrix into the model's inputs, one batch at a time. The data
// set therefore holds one value for each cell, however many inputs that value becomes.

#include <optional>
#include <utility>
#include <vector>

#include <lockstep/autograd/tensor.hpp>

#include "table/schema.hpp"

namespace mlp {

/// Says which inputs one column gives. They come in the order of the fields. A missing cell is
/// NaN, which sets no input of a category, and in other columns counts as `centre`.
struct Feature {
  /// If this is not 0, the value is a category's index, and its only inputs are this many one-hot
  /// ones. The index is taken modulo their number.
  std::int64_t one_hot = 0;

  // The first input is z = (value - centre) / scale.
  double centre = 0;
  double scale = 1;
  bool clipped = false;        ///< Whether z is smoothly clipped, to z / sqrt(1 + z² / 9).
  bool flags_missing = false;  ///< Whether there is an input that is 1 for a missing cell.
  /// The rising edges of the bins. A bin's input rises from 0 to 1 between its two edges.
  std::vector<double> edges = {};
  /// Each period, in days, gives the sine and the cosine of a date's phase.
  std::vector<double> periods = {};
  bool weekday = false;  ///< Whether there are seven one-hot inputs, from Monday to Sunday.
  /// If this is set, the value is first clamped to these two bounds.
  std::optional<std::pair<double, double>> bounds = {};

  std::int64_t width() const;
};

using Features = std::vector<Feature>;

/// The number of the model's inputs.
std::int64_t width_of(const Features& features);

/// Turns one sample or a batch of `values`, on the CPU, into the model's float32 inputs.
lockstep::Tensor apply_features(const Features& features, const lockstep::Tensor& values);

/// Standardises each number and date by its mean and deviation, and gives each category an input.
/// These are the inputs of a linear model, and of a model in format version 1.
Features standard_features(const Schema& schema);

/// Fits robust scales, bins and periods to the training rows' `values`. Without a `schema`, every
/// column holds numbers.
Features fit_features(const lockstep::Tensor& values, const Schema* schema,
                      bool predicts_later_dates = false);

/// Returns the values of one column that are not missing, in rising order. Of a long column, it
/// takes an evenly spaced sample.
std::vector<double> sorted_sample(const lockstep::Tensor& values, std::int64_t column);

}  // namespace mlp
