#pragma once

#include "schema.hpp"
#include "survey.hpp"

namespace mlp {

struct Inference {
  Schema schema;
  Column target;  ///< The label: categories to classify, or a number for regression.
  Survey survey;
  std::vector<std::string> summary;  ///< A line for each column, on how it was read.
};

/// Decides what each column is, and learns its scale or its categories from the training rows.
Inference infer_schema(const TableFile& file, const TableOptions& options, bool regression,
                       Split split);

}  // namespace mlp
