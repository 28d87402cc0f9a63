#pragma once

// The second pass over a table: its rows as tensors.

#include <lockstep/autograd/tensor.hpp>

#include "schema.hpp"
#include "survey.hpp"

namespace mlp {

struct EncodedRows {
  lockstep::Tensor inputs;
  lockstep::Tensor targets;  ///< Class numbers, or a column of standardised values.
};

struct EncodedTable {
  EncodedRows kept;
  EncodedRows held_out;
  std::vector<std::int64_t> lines;  ///< Where each row starts. Only for rows without targets.
  std::vector<std::string> notes;   ///< What was skipped or not recognised.
};

/// Finds the schema's columns in `file`, by name if it can. Without a `target`, the label is not
/// read. `survey` saves a pass if the schema was inferred from this very file.
EncodedTable encode_table(const TableFile& file, const Schema& schema, const Column* target,
                          const TableOptions& options, Split split, const Survey* survey = nullptr);

}  // namespace mlp
