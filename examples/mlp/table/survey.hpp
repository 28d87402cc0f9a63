#pragma once

// The first pass over a table. It counts the kinds of cell in each column, and gathers the means
// and categories from which inference.hpp builds a schema.

#include <array>
#include <bitset>

#include "categories.hpp"
#include "kept_rows.hpp"
#include "label_comparison.hpp"
#include "split.hpp"
#include "table_file.hpp"

namespace mlp {

/// With fewer rows than this, a column could look like an id or a copy of the label by chance.
inline constexpr std::int64_t kFewRows = 20;
/// A column of values like "12 kg" may have this many different ones and still be categories, as
/// age bands are. With more, it is taken to hold measurements.
inline constexpr std::size_t kMaxBands = 12;

/// Counts the cells of one kind, and remembers the first of them for messages.
struct CellTally {
  std::int64_t count = 0;
  std::int64_t in_training = 0;
  std::int64_t line = 0;
  std::string cell;

  [[gnu::always_inline]] void add(std::int64_t where, std::string_view text, bool trains = false) {
    in_training += trains ? 1 : 0;
    if (count++ > 0) [[likely]]
      return;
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

/// A column's times of day, or its months. They have only one convention.
struct Readable : CellTally {
  Moments training;
};

/// Decisions go by the training rows alone. The counts of all rows serve to find the cells that
/// could not be read, and the conventions.
struct ColumnSurvey {
  Quantities numbers, dates;
  CellTally missing, fractions, too_large;
  CellTally long_numbers;  ///< Whole numbers with more digits than a double holds.
  CellTally words;         ///< Cells that are neither numbers nor full dates.

  bool keeps_numbers = false;  ///< Whether any cell may be kept as a number.

  // These count kinds of word.
  Readable times, months;
  CellTally other_words;      ///< Those that are neither times nor months.
  CellTally codes;            ///< Those for which `is_code` holds.
  CellTally near_quantities;  ///< The rest for which `resembles_quantity` holds.
  CellTally lettered;         ///< The near quantities that are digits and a capital, like 3B or 5K.
  std::bitset<26> letters;    ///< Their capitals, in training rows.

  // These cover only the training rows.
  bool missing_in_training = false;
  bool rises = true;          ///< Whether every number is greater than the one before.
  bool is_row_number = true;  ///< Whether the value rises by 1 in each row.
  LabelComparison to_label;
  Categories categories;

  /// Whether the categories have fewer than two rows each on average.
  bool is_mostly_unique() const {
    return categories.rows >= kFewRows &&
           2 * static_cast<std::int64_t>(categories.trained) > categories.rows;
  }
};

/// How to survey a column. `Category` counts every cell as a category, and `Guess` only the words.
/// `Keep` counts nothing, and only keeps the cells for the encoder.
enum class Role : std::uint8_t { Skip, Keep, Guess, Category };

struct Survey {
  std::vector<ColumnSurvey> columns;
  std::int64_t rows = 0;  ///< The number of rows, without the `unlabelled` ones.
  std::int64_t test_rows = 0;
  CellTally unlabelled;
  CellTally unlabelled_by_word;   ///< Those whose label is all letters, as "NA" is.
  std::size_t omitted_cells = 0;  ///< The most cells that a row leaves off its end.
  /// Whether some column shows each `Decimal` or `DateOrder`, unless it had that one in training.
  std::array<bool, 2> shown_decimals{}, shown_date_orders{};
  /// The labelled rows without the skipped columns, unless they hold too much text. A cell is kept
  /// as a number if its column's role is `Guess` and it can be read with a decimal point.
  std::optional<KeptRows> kept;
};

/// Surveys each column in its role. Rows whose `label` is missing are left out. The label's
/// categories come from all rows, so that every test row has a class. Throws if no rows remain.
Survey survey_table(const TableFile& file, const std::vector<Role>& roles,
                    std::optional<std::size_t> label, const Split& split);

// These two return the convention of a column's numbers or dates. `chosen` is the flag's value, if
// it was given. Otherwise the column's own cells decide, then the file's other columns, and then
// the training file. They throw if the column mixes conventions, or if its own remains in doubt.
Decimal find_decimal(const TableFile& file, const Survey& survey, std::size_t column,
                     std::optional<Decimal> chosen);
DateOrder find_date_order(const TableFile& file, const Survey& survey, std::size_t column,
                          std::optional<DateOrder> chosen);

/// Gathers what was decided on the training file, whose columns `schema` describes.
Conventions find_conventions(const TableFile& file, const Survey& survey, const Schema& schema,
                             const Column& target, const TableOptions& options);

}  // namespace mlp
