#pragma once

#include <array>
#include <optional>

#include <nlohmann/json_fwd.hpp>

#include "row_filter.hpp"
#include "table/schema.hpp"
#include "table/split.hpp"

namespace mlp {

/// What a model remembers of its training rows, so that later runs can score it fairly. A model of
/// an earlier release has none of it.
struct TrainingRecord {
  std::optional<SplitKind> split;  ///< How rows are held out.
  std::int64_t test_rows = 0;      ///< How many were held out.
  /// It is empty for IDX images, and for data whose rows must repeat.
  RowFilter rows;
  /// The index of the commonest class, or for regression the label's mean.
  std::optional<double> baseline;
  /// For arrays, the usual range of a sample's largest absolute value, as exponents of two.
  std::optional<std::array<int, 2>> magnitudes;
};

/// Adds the record to a model's description, as the entry "training".
void write_record(const TrainingRecord& record, nlohmann::json& description);
/// Reads the record, of which any part may be absent. Throws if it is damaged.
TrainingRecord read_record(const nlohmann::json& description, const Column& target);

}  // namespace mlp
