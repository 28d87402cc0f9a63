#pragma once

// Counts the cells of a table for survey.cpp. Loading a large table spends most of its time here.

#include <cmath>
#include <limits>
#include <span>

#include "survey.hpp"

namespace mlp {

/// One cell, with the place of its row.
struct SurveyedCell {
  std::string_view text;
  std::int64_t line;
  std::int64_t row;
  bool trains;

  [[gnu::always_inline]] void add_to(CellTally& tally) const { tally.add(line, text, trains); }
};

/// Adds a cell to `found`. Returns false, and adds nothing, if neither convention can read it.
[[gnu::always_inline]] inline bool add_readings(Quantities& found, std::optional<double> first,
                                                std::optional<double> second,
                                                const SurveyedCell& cell) {
  if (!first && !second) return false;
  cell.add_to(found);
  if (!first || !second) {
    cell.add_to(found.only[first ? 0 : 1]);
  } else if (*first != *second) {
    cell.add_to(found.ambiguous);
  }
  if (cell.trains && first) found.training[0].add(*first);
  if (cell.trains && second) found.training[1].add(*second);
  return true;
}

inline bool add_reading(Readable& found, std::optional<double> value, const SurveyedCell& cell) {
  if (!value) return false;
  cell.add_to(found);
  if (cell.trains) found.training.add(*value);
  return true;
}

/// The values of a plain number that has no comma, with each decimal mark. NaN stands for none.
struct PlainReadings {
  double with_point;
  double with_comma;
};

[[gnu::always_inline]] inline PlainReadings plain_readings(std::string_view cell) {
  constexpr double kNone = std::numeric_limits<double>::quiet_NaN();
  const PlainNumber plain = read_plain_number(cell);
  if (!plain.is_valid || plain.has_comma) return {kNone, kNone};
  return {plain.value, plain.may_be_whole ? plain.whole : kNone};
}

class ColumnSurveyor {
 public:
  explicit ColumnSurveyor(Role role) : role_(role) {}

  /// Returns what `KeptRows` should keep of the cell.
  [[gnu::always_inline]] double add(const SurveyedCell& cell, PlainReadings plain) {
    if (role_ == Role::Keep) return KeptRows::kText;
    if (std::isnan(plain.with_point)) return add_other(cell);
    // Each call is compiled for its own case, which removes most of its branches.
    if (std::isnan(plain.with_comma)) {
      add_number(plain.with_point, std::nullopt, cell);
    } else {
      add_number(plain.with_point, plain.with_comma, cell);
    }
    if (role_ == Role::Guess) return plain.with_point;
    add_spelling(cell);
    return KeptRows::kText;
  }

  ColumnSurvey finish() && {
    found.missing_in_training = found.missing.in_training > 0;
    const bool has_only_numbers =
        !found.missing_in_training && found.words.in_training == 0 && found.dates.in_training == 0;
    found.rises = found.rises && has_only_numbers;
    found.is_row_number = found.is_row_number && has_only_numbers;
    found.keeps_numbers = role_ == Role::Guess && found.numbers;
    found.categories = spellings_.categories(!found.words);
    return std::move(found);
  }

  ColumnSurvey found;
  bool is_label = false;

 private:
  /// Adds a cell that is not a plain number. The copy lets the caller's cell stay in registers.
  [[gnu::noinline]] double add_other(SurveyedCell cell) {
    if (is_missing(cell.text)) {
      cell.add_to(found.missing);
      return KeptRows::kText;
    }
    const auto [with_point, with_comma] = read_number_both_ways(cell.text);
    const bool is_word = !add_number(with_point, with_comma, cell) && !add_date(cell);
    if (is_word) add_word(cell);
    if (is_word || role_ == Role::Category) add_spelling(cell);
    return role_ == Role::Guess ? with_point.value_or(KeptRows::kText) : KeptRows::kText;
  }

  [[gnu::always_inline]] void add_spelling(const SurveyedCell& cell) {
    if (cell.trains || is_label) spellings_.add(cell.text, cell.trains);
  }

  [[gnu::always_inline]] bool add_number(std::optional<double> with_point,
                                         std::optional<double> with_comma,
                                         const SurveyedCell& cell) {
    constexpr std::size_t kExactDigits = 16;
    if (!add_readings(found.numbers, with_point, with_comma, cell)) return false;
    const double value = with_point ? *with_point : *with_comma;
    if (std::abs(value) > kLargestNumber) cell.add_to(found.too_large);
    if (!cell.trains) return true;
    if (!found.fractions && value != std::floor(value)) cell.add_to(found.fractions);
    if (with_comma && cell.text.size() > kExactDigits &&
        leading_digits(cell.text) == cell.text.size()) {
      cell.add_to(found.long_numbers);
    }
    if (found.rises && found.numbers.in_training > 1) {
      found.rises = value > previous_;
      found.is_row_number =
          found.is_row_number && value - previous_ == static_cast<double>(cell.row - previous_row_);
    }
    previous_ = value;
    previous_row_ = cell.row;
    return true;
  }

  bool add_date(const SurveyedCell& cell) {
    const std::optional<double> day_first = read_full_date(cell.text, DateOrder::DayFirst);
    const std::optional<double> month_first = may_depend_on_date_order(cell.text)
                                                  ? read_full_date(cell.text, DateOrder::MonthFirst)
                                                  : day_first;
    return add_readings(found.dates, day_first, month_first, cell);
  }

  void add_word(const SurveyedCell& cell) {
    const std::string_view text = cell.text;
    cell.add_to(found.words);
    if (!add_reading(found.times, read_time(text), cell) &&
        !add_reading(found.months, read_month(text), cell)) {
      cell.add_to(found.other_words);
    }
    if (is_code(text)) return cell.add_to(found.codes);
    if (!resembles_quantity(text)) return;
    cell.add_to(found.near_quantities);
    if (leading_digits(text) + 1 == text.size() && text.back() >= 'A' && text.back() <= 'Z') {
      cell.add_to(found.lettered);
      if (cell.trains) found.letters.set(text.back() - 'A');
    }
  }

  Role role_;
  SpellingCounter spellings_;
  double previous_ = 0;
  std::int64_t previous_row_ = 0;
};

/// Surveys the `used` columns of one row at a time.
class RowSurveyor {
 public:
  explicit RowSurveyor(const std::vector<std::size_t>& used)
      : used_(used), plain_(used.size()), numbers_(used.size()) {}

  /// Returns the numbers for `KeptRows`.
  std::span<const double> add(const Row& row, std::int64_t index, bool trains,
                              std::span<ColumnSurveyor> surveyors) {
    // Two short loops are faster than one, because the processor can overlap more of their cells.
    const std::size_t count = used_.size();
    for (std::size_t i = 0; i < count; ++i) plain_[i] = plain_readings(row.cells[used_[i]]);
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t column = used_[i];
      numbers_[i] = surveyors[column].add({row.cells[column], row.line, index, trains}, plain_[i]);
    }
    return numbers_;
  }

 private:
  std::vector<std::size_t> used_;
  std::vector<PlainReadings> plain_;
  std::vector<double> numbers_;
};

}  // namespace mlp
