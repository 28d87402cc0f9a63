#pragma once

// How the training file was written. This is saved with the model, and settles what a later file
// leaves in doubt.

#include <optional>
#include <string>
#include <vector>

#include "cells.hpp"

namespace mlp {

struct ColumnConventions {
  // These two are empty if nothing in the training file showed them.
  std::optional<Decimal> decimal = {};
  std::optional<DateOrder> dates = {};
  bool none_is_missing = false;
  bool is_often_missing = false;  ///< Whether over a tenth of the training rows lack the cell.
  /// Whether over a tenth of the training rows have a category to themselves. About as many rows
  /// of a later file will then have an unknown one.
  bool is_often_new = false;
};

struct Conventions {
  char delimiter = ',';
  std::optional<std::vector<std::string>> missing = {};  ///< The words of --missing, if given.
  std::size_t omitted_cells = 0;                ///< The most cells that a row left off its end.
  std::vector<ColumnConventions> columns = {};  ///< One for each column of the training file.
};

}  // namespace mlp
