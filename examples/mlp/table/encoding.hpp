#pragma once

// Turns a table's rows into tensors, as a schema prescribes. It takes the rows that the survey has
// kept if it can, and otherwise reads the file again.

#include <lockstep/autograd/tensor.hpp>

#include "schema.hpp"
#include "survey.hpp"

namespace mlp {

struct EncodedRows {
  /// One float64 for each used column: a number, a date in days, or a category's index. A missing
  /// cell or an unknown category is NaN. features.hpp turns these values into the model's inputs.
  lockstep::Tensor inputs;
  lockstep::Tensor targets;  ///< Class indices, or for regression a standardised column.
};

struct EncodedTable {
  EncodedRows kept;
  EncodedRows held_out;
  std::vector<std::int64_t> lines;  ///< Each row's line in the file, if no target was asked for.
  std::vector<std::string> notes;   ///< Tells the user what was skipped or not recognised.
};

/// Encodes the rows of `file`. It finds the schema's columns by name if both have a header, and
/// otherwise by position. If `target` is null, the label is not read. Pass `survey` if the schema
/// was inferred from this same file, to save a pass over it. Throws for a cell that cannot be read.
EncodedTable encode_table(const TableFile& file, const Schema& schema, const Column* target,
                          const TableOptions& options, Split split, const Survey* survey = nullptr);

}  // namespace mlp
