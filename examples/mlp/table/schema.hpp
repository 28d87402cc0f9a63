#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "conventions.hpp"

namespace mlp {

/// How one column's cells become numbers for the model.
struct Column {
  enum class Kind : std::uint8_t { Unused, Number, Date, Category, Time };

  std::string name;
  Kind kind = Kind::Unused;

  // These describe a number or a date in the training rows. A label becomes (value - mean) / scale.
  double mean = 0;
  double scale = 1;
  bool flags_missing = false;  ///< Whether a training row lacks the value.

  /// The categories, in the order of their indices.
  std::vector<std::string> categories = {};

  /// The number of categories, or else 1. For the label, that is the number of the model's outputs.
  std::int64_t width() const { return kind == Kind::Category ? std::ssize(categories) : 1; }
};

/// How a table's rows become samples. It is learnt from the training rows, and saved with the
/// model.
struct Schema {
  /// All columns of the training file, in order. The label's column has the kind `Unused`.
  std::vector<Column> columns;
  std::size_t label = 0;  ///< The position of the label's column.
  bool has_header = true;
  std::optional<Conventions> conventions = {};  ///< Empty for a model that saved none.

  /// The kinds of the columns that are used. A sample has one value for each.
  std::vector<Column::Kind> kinds() const {
    std::vector<Column::Kind> used;
    for (const Column& column : columns) {
      if (column.kind != Column::Kind::Unused) used.push_back(column.kind);
    }
    return used;
  }
  /// The number of values in a sample.
  std::int64_t width() const { return std::ssize(kinds()); }
};

}  // namespace mlp
