#pragma once

// Finds repeats and the order of dates among encoded rows. It compares what the model sees, so the
// spelling of cells, the order of columns and the columns that are left out make no difference.

#include <lockstep/autograd/tensor.hpp>

#include "model.hpp"
#include "table/split.hpp"

namespace mlp {

/// Returns a hash of each row. Saved models recognise their rows by it, so it must never change.
std::vector<std::uint64_t> row_keys(const lockstep::Tensor& inputs);

std::int64_t count_different(const std::vector<std::uint64_t>& keys);

/// The encoded inputs of a file, which `split` has divided.
struct DividedRows {
  lockstep::Tensor kept;
  lockstep::Tensor held_out = {};  ///< It may be undefined if the split holds nothing out.
  Split split = {};

  std::int64_t size() const { return kept.size(0) + (held_out.defined() ? held_out.size(0) : 0); }
};

/// What the rows show. The vectors are in the order of the file.
struct RowPatterns {
  std::vector<std::uint64_t> keys;
  bool has_repeats = false;
  /// Whether the columns have so few values that different samples are bound to look the same.
  bool must_repeat = false;
  bool is_in_date_order = false;  ///< Whether a date column rises or falls through the file.
  /// The name of the first such column, or else of the first date column.
  std::optional<std::string> date_column;
  std::vector<double> dates;  ///< Values that are in the order of that column's dates.

  /// The facts for `hold_out`. Without a date column, the last rows count as the latest.
  RowFacts facts(SplitKind kind) const;
};

RowPatterns find_patterns(const DividedRows& rows, const ModelSpec& spec);

}  // namespace mlp
