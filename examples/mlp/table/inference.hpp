#pragma once

// Decides from a table's survey how each of its columns becomes inputs of the model.

#include "schema.hpp"
#include "survey.hpp"

namespace mlp {

struct Inference {
  Schema schema;
  Column target;  ///< The label. It has categories for classification, and is a number otherwise.
  Survey survey;
  std::vector<std::string> summary;  ///< One line for each column, which says how it was read.
};

/// Decides the kind of each column, and learns its scale or its categories from the training rows.
/// Throws, with the line and the column, for a cell that could be misread.
Inference infer_schema(const TableFile& file, const TableOptions& options, bool regression,
                       const Split& split);

}  // namespace mlp
