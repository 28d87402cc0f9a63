#pragma once

// The first pass over a table. It counts the kinds of cell in each column, and gathers the means
// and categories from which inference.hpp builds a schema.

#include <array>
#include <map>

#include "split.hpp"
#include "table_file.hpp"

namespace mlp {

inline constexpr std::size_t kMaxCategories = 1000;

/// Counts the cells of one kind, and remembers the first of them for messages.
struct CellTally {
  std::int64_t count = 0;
  std::int64_t line = 0;
  std::string cell;

  void add(std::int64_t where, std::string_view text) {
    if (count++ > 0) return;
    line = where;
    cell = text;
  }
  explicit operator bool() const { return count > 0; }
};

/// A running mean and variance, by Welford's method. It stays accurate even when the values are
/// large and differ little.
struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;  ///< The sum of the squared differences from the mean.

  void add(double value) {
    const double step = value - mean;
    mean += step / ++count;
    squares += step * (value - mean);
  }
};

/// A column's numbers, or its dates. Each has two conventions: a decimal point or a decimal comma,
/// and the day or the month first. The arrays are indexed by `Decimal` or by `DateOrder`.
struct Quantities : CellTally {
  std::array<CellTally, 2> only;    ///< Cells that only this convention can read, such as 1.5.
  CellTally ambiguous;              ///< Cells whose value depends on the convention, such as 1,500.
  std::array<Moments, 2> training;  ///< The training rows' values, as this convention reads them.
};

struct Category {
  std::string spelling;  ///< The spelling that comes first in the file.
  std::int64_t rows = 0;
};

struct ColumnSurvey {
  // These cover all rows.
  Quantities numbers, dates;
  CellTally missing, fractions, too_large;
  CellTally words;            ///< Cells that are neither numbers nor dates.
  CellTally near_quantities;  ///< The words for which `resembles_quantity` holds.
  bool is_row_number = true;  ///< Whether the value rises by 1 in each row.
  bool copies_label = true;

  // These cover only the training rows.
  bool missing_in_training = false;
  /// The categories by `category_key`. No more are added once there are over `kMaxCategories`.
  std::map<std::string, Category> categories;
  std::int64_t category_cells = 0;
  bool merged_spellings = false;  ///< Whether some category is spelt in more than one way.
};

/// How to survey a column. `Category` counts every cell as a category, and `Guess` only the words.
enum class Role : std::uint8_t { Skip, Guess, Category };

struct Survey {
  std::vector<ColumnSurvey> columns;
  std::int64_t rows = 0;  ///< The number of rows, without the `unlabelled` ones.
  std::int64_t test_rows = 0;
  CellTally unlabelled;
};

/// Surveys each column in its role. Rows whose `label` is missing are left out. The label's
/// categories come from all rows, so that every test row has a class. Throws if no rows remain.
Survey survey_table(const TableFile& file, const std::vector<Role>& roles,
                    std::optional<std::size_t> label, Split split);

// These two return the convention of a column's numbers or dates. `chosen` is the flag's value, if
// it was given. They throw if the column mixes conventions, or if nothing shows which one it has.
Decimal find_decimal(const TableFile& file, const Survey& survey, std::size_t column,
                     std::optional<Decimal> chosen);
DateOrder find_date_order(const TableFile& file, const Survey& survey, std::size_t column,
                          std::optional<DateOrder> chosen);

}  // namespace mlp
