#pragma once

// The first pass over a table: what each column holds.

#include <array>
#include <map>

#include "../split.hpp"
#include "table_file.hpp"

namespace mlp {

inline constexpr std::size_t kMostCategories = 1000;

/// How many cells of some sort there are, and the first of them.
struct Sightings {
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

/// Welford's running mean and variance, which stay exact for large values that differ little.
struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;

  void add(double value) {
    const double step = value - mean;
    mean += step / ++count;
    squares += step * (value - mean);
  }
};

/// Cells that can be read in two ways: with a decimal point or comma, or day or month first.
/// The arrays are indexed by `Decimal` or `DateOrder`.
struct Quantities : Sightings {
  std::array<Sightings, 2> only;  ///< Such as 1.5, and 1,5.
  Sightings ambiguous;            ///< Such as 1,500.
  std::array<Moments, 2> training;
};

struct Category {
  std::string spelling;  ///< The first one met.
  std::int64_t rows = 0;
};

struct ColumnSurvey {
  // Over all rows.
  Quantities numbers, dates;
  Sightings missing, words, near_quantities, fractions, too_large;
  bool counts_rows = true;
  bool copies_label = true;

  // Over the training rows.
  bool missing_in_training = false;
  std::map<std::string, Category> categories;  ///< By key. Stops just past kMostCategories.
  std::int64_t category_cells = 0;
  bool merged_spellings = false;
};

/// What to do with a column. The cells of a `Guess` count as categories only if they are words.
enum class Role : std::uint8_t { Skip, Guess, Category };

struct Survey {
  std::vector<ColumnSurvey> columns;
  std::int64_t rows = 0;  ///< Not counting `unlabelled` ones.
  std::int64_t test_rows = 0;
  Sightings unlabelled;
};

/// Rows whose `label` is missing are left out. The label's own categories come from all rows.
Survey survey_table(const TableFile& file, const std::vector<Role>& roles,
                    std::optional<std::size_t> label, Split split);

// How a column's numbers or dates are written. These refuse to guess without evidence.
Decimal find_decimal(const TableFile& file, const Survey& survey, std::size_t column,
                     std::optional<Decimal> chosen);
DateOrder find_date_order(const TableFile& file, const Survey& survey, std::size_t column,
                          std::optional<DateOrder> chosen);

}  // namespace mlp
