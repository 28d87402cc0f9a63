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

  // A number or a date becomes (value - mean) / scale. A missing one becomes 0.
  double mean = 0;
  double scale = 1;
  bool flags_missing = false;  ///< Whether there is a second input, which is 1 for a missing cell.

  /// The categories, in the order of their one-hot inputs. A missing or unknown one sets no input.
  std::vector<std::string> categories = {};

  /// The number of the model's inputs that this column fills. For the label, it counts outputs.
  std::int64_t width() const {
    if (kind == Kind::Unused) return 0;
    return kind == Kind::Category ? std::ssize(categories) : 1 + (flags_missing ? 1 : 0);
  }
};

/// How a table's rows become inputs. It is learnt from the training rows, and saved with the model.
struct Schema {
  /// All columns of the training file, in order. The label's column has the kind `Unused`.
  std::vector<Column> columns;
  std::size_t label = 0;  ///< The position of the label's column.
  bool has_header = true;
  std::optional<Conventions> conventions = {};  ///< Empty for a model that saved none.

  std::int64_t width() const {
    std::int64_t total = 0;
    for (const Column& column : columns) total += column.width();
    return total;
  }
};

}  // namespace mlp
