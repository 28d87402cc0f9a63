// The scaling and the smooth clip are those of RealMLP (Holzmüller et al., 2024). The bins are the
// piecewise-linear encoding of Gorishniy et al. (2022).

#include "features.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include <lockstep/autograd/factories.hpp>

namespace mlp {
namespace {

using namespace lockstep;

constexpr double kClip = 3;
constexpr std::int64_t kWeek = 7;
constexpr double kYear = 365.2425;
/// The categories of a larger column share inputs, which bounds the size of the first layer.
constexpr std::int64_t kMaxOneHot = 8192;

/// Writes the inputs of one value to `out`, which holds zeros.
void write_feature(const Feature& feature, double value, float* out) {
  const bool is_missing = std::isnan(value);
  if (feature.one_hot > 0) {
    if (!is_missing) out[static_cast<std::int64_t>(value) % feature.one_hot] = 1;
    return;
  }
  if (is_missing) value = feature.centre;
  if (feature.bounds) value = std::clamp(value, feature.bounds->first, feature.bounds->second);
  const double z = (value - feature.centre) / feature.scale;
  *out++ = static_cast<float>(feature.clipped ? kClip * z / std::hypot(kClip, z) : z);
  if (feature.flags_missing) *out++ = is_missing ? 1 : 0;
  for (std::size_t i = 1; i < feature.edges.size(); ++i) {
    const double low = feature.edges[i - 1];
    *out++ = static_cast<float>(std::clamp((value - low) / (feature.edges[i] - low), 0.0, 1.0));
  }
  if (is_missing) return;
  for (const double period : feature.periods) {
    const double phase = 2 * std::numbers::pi * value / period;
    *out++ = static_cast<float>(std::sin(phase));
    *out++ = static_cast<float>(std::cos(phase));
  }
  if (feature.weekday) {
    // Day 0, the first of 1970, was a Thursday.
    const auto days_from_monday = static_cast<std::int64_t>(std::floor(value)) + 3;
    out[(days_from_monday % kWeek + kWeek) % kWeek] = 1;
  }
}

double quantile(const std::vector<double>& sorted, double share) {
  return sorted[std::llround(share * static_cast<double>(sorted.size() - 1))];
}

/// Returns the interquartile range. If that is 0, as in a column of mostly zeros, returns the
/// median distance of the other values from `centre`, or 0 if there are none.
double robust_scale(const std::vector<double>& sorted, double centre) {
  const double range = quantile(sorted, 0.75) - quantile(sorted, 0.25);
  if (range > 0) return range;
  std::vector<double> distances;
  for (const double value : sorted) {
    if (value != centre) distances.push_back(std::abs(value - centre));
  }
  std::ranges::sort(distances);
  return distances.empty() ? 0 : quantile(distances, 0.5);
}

void fit_number(const std::vector<double>& sorted, std::int64_t bins, Feature& feature) {
  feature.centre = quantile(sorted, 0.5);
  if (const double scale = robust_scale(sorted, feature.centre); scale > 0) feature.scale = scale;
  // A column of mostly one value has too few others to show a trend that could be extended.
  if (quantile(sorted, 0.25) == quantile(sorted, 0.75))
    feature.bounds = {sorted.front(), sorted.back()};
  for (std::int64_t i = 0; i <= bins && bins > 1; ++i) {
    const double edge = quantile(sorted, static_cast<double>(i) / static_cast<double>(bins));
    if (i == 0 || edge > feature.edges.back()) feature.edges.push_back(edge);
  }
  if (feature.edges.size() < 3) feature.edges.clear();  // One bin would only repeat the number.
}

/// A date gets each cycle that the training rows span.
void fit_cycles(const std::vector<double>& days, Feature& feature) {
  const double span = days.back() - days.front();
  const bool has_times =
      std::ranges::any_of(days, [](double day) { return day != std::floor(day); });
  if (span >= kYear) feature.periods = {kYear, kYear / 2};
  if (span >= 1 && has_times) feature.periods.insert(feature.periods.end(), {1, 0.5});
  feature.weekday = span >= kWeek;
}

/// A small table has too few rows to fill many bins, and a wide one has enough inputs already.
std::int64_t choose_bins(std::int64_t rows, std::int64_t numbers) {
  constexpr std::int64_t kMaxBins = 12;
  constexpr std::int64_t kRowsPerBin = 16;
  constexpr std::int64_t kMaxBinsInAll = 1024;
  const std::int64_t in_all = std::min(rows / kRowsPerBin, kMaxBinsInAll);
  return std::min(kMaxBins, in_all / std::max<std::int64_t>(numbers, 1));
}

}  // namespace

std::int64_t Feature::width() const {
  if (one_hot > 0) return one_hot;
  return 1 + (flags_missing ? 1 : 0) + std::max<std::int64_t>(std::ssize(edges) - 1, 0) +
         2 * std::ssize(periods) + (weekday ? kWeek : 0);
}

std::int64_t width_of(const Features& features) {
  std::int64_t total = 0;
  for (const Feature& feature : features) total += feature.width();
  return total;
}

Tensor apply_features(const Features& features, const Tensor& values) {
  const std::int64_t width = width_of(features);
  const std::vector<double> cells = values.to_vector<double>();
  std::vector<float> inputs(cells.size() / features.size() * width);
  float* out = inputs.data();
  for (auto cell = cells.begin(); cell != cells.end();) {
    for (const Feature& feature : features) {
      write_feature(feature, *cell++, out);
      out += feature.width();
    }
  }
  return tensor(inputs, values.dim() == 1 ? Shape{width} : Shape{values.size(0), width});
}

Features standard_features(const Schema& schema) {
  Features features;
  for (const Column& column : schema.columns) {
    if (column.kind == Column::Kind::Unused) continue;
    features.push_back({.one_hot = std::min(std::ssize(column.categories), kMaxOneHot),
                        .centre = column.mean,
                        .scale = column.scale,
                        .flags_missing = column.flags_missing});
  }
  return features;
}

Features fit_features(const Tensor& values, const Schema* schema, bool predicts_later_dates) {
  Features features = schema != nullptr ? standard_features(*schema) : Features(values.size(1));
  const std::vector<Column::Kind> kinds =
      schema != nullptr ? schema->kinds() : std::vector(features.size(), Column::Kind::Number);
  const std::int64_t bins =
      choose_bins(values.size(0), std::ranges::count(features, 0, &Feature::one_hot));
  for (std::int64_t i = 0; i < std::ssize(features); ++i) {
    if (features[i].one_hot > 0) continue;
    // The clip and the bins level off after the last training date, where a trend must go on.
    const bool extends_trend = predicts_later_dates && kinds[i] == Column::Kind::Date;
    features[i].clipped = !extends_trend;
    const std::vector<double> sorted = sorted_sample(values, i);
    if (sorted.empty()) continue;
    fit_number(sorted, extends_trend ? 0 : bins, features[i]);
    if (kinds[i] == Column::Kind::Date) fit_cycles(sorted, features[i]);
  }
  return features;
}

std::vector<double> sorted_sample(const Tensor& values, std::int64_t column) {
  constexpr std::int64_t kMaxRows = 20'000;
  const std::int64_t rows = values.size(0);
  std::vector<double> sample =
      values.select(1, column).slice(0, 0, rows, rows / kMaxRows + 1).to_vector<double>();
  std::erase_if(sample, [](double value) { return std::isnan(value); });
  std::ranges::sort(sample);
  return sample;
}

}  // namespace mlp
