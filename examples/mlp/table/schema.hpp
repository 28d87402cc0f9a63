#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mlp {

/// How one column's cells become numbers for the model.
struct Column {
  enum class Kind : std::uint8_t { Unused, Number, Date, Category };

  std::string name;
  Kind kind = Kind::Unused;

  // A number or a date becomes (value - mean) / scale, and 0 where it is missing.
  double mean = 0;
  double scale = 1;
  bool flags_missing = false;  ///< A second input is 1 where the cell is missing.

  /// Each has an input that is 1 or 0. A missing or unknown category leaves them all 0.
  std::vector<std::string> categories = {};

  /// How many of the model's inputs it takes; as a label, how many outputs.
  std::int64_t width() const {
    if (kind == Kind::Unused) return 0;
    return kind == Kind::Category ? std::ssize(categories) : 1 + (flags_missing ? 1 : 0);
  }
};

/// How a table's rows become inputs. It is learnt from the training rows, and saved with the model.
struct Schema {
  std::vector<Column> columns;  ///< All of the training file's, in order. The label's is unused.
  std::size_t label = 0;
  bool has_header = true;

  std::int64_t width() const {
    std::int64_t total = 0;
    for (const Column& column : columns) total += column.width();
    return total;
  }
};

}  // namespace mlp
