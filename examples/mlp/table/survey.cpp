#include "survey.hpp"

#include <cmath>

#include "text.hpp"

namespace mlp {
namespace {

/// A cell's value under each of the two conventions.
using Readings = std::array<std::optional<double>, 2>;

/// Adds a cell to `found`. Returns false, and adds nothing, if neither convention can read it.
bool add_readings(Quantities& found, const Readings& readings, std::int64_t line,
                  std::string_view cell, bool trains) {
  if (!readings[0] && !readings[1]) return false;
  found.add(line, cell);
  if (readings[0] && readings[1] && readings[0] != readings[1]) found.ambiguous.add(line, cell);
  for (int convention = 0; convention < 2; ++convention) {
    if (!readings[1 - convention]) found.only[convention].add(line, cell);
    if (trains && readings[convention]) found.training[convention].add(*readings[convention]);
  }
  return true;
}

/// Returns the `chosen` convention if there is one. Otherwise the column's own cells decide, and if
/// those are ambiguous, the file's other columns do. Returns nothing if they do not settle it.
template <class Convention>
std::optional<Convention> find_convention(const TableFile& file, const Survey& survey,
                                          std::size_t column, Quantities ColumnSurvey::* kind,
                                          std::optional<Convention> chosen,
                                          const char* difference) {
  const Quantities& found = survey.columns[column].*kind;
  const int usual = chosen ? static_cast<int>(*chosen)
                           : static_cast<int>(found.only[1].count > found.only[0].count);
  if (const CellTally& odd = found.only[1 - usual]) {
    const CellTally& example = found.only[usual];
    file.refuse_cell(odd.line, column, odd.cell,
                     concat("has another ", difference, " than ",
                            chosen ? "the flag says"
                                   : concat(excerpt(example.cell), " on line ", example.line)));
  }
  if (chosen || found.only[usual] || !found.ambiguous) return static_cast<Convention>(usual);

  std::array<bool, 2> seen{};
  for (const ColumnSurvey& other : survey.columns) {
    for (int convention = 0; convention < 2; ++convention)
      seen[convention] = seen[convention] || ((other.*kind).only[convention] && !other.words);
  }
  if (seen[0] == seen[1]) return std::nullopt;
  return static_cast<Convention>(seen[1]);
}

class ColumnSurveyor {
 public:
  explicit ColumnSurveyor(Role role) : role_(role) {}

  void add(std::int64_t line, std::string_view cell, std::string_view label, bool trains) {
    if (role_ == Role::Skip) return;
    found.copies_label = found.copies_label && category_key(cell) == category_key(label);
    if (is_missing(cell)) {
      found.missing.add(line, cell);
      found.missing_in_training = found.missing_in_training || trains;
      found.is_row_number = false;
      return;
    }
    const bool is_word = !add_number(line, cell, trains) && !add_date(line, cell, trains);
    if (is_word) {
      found.words.add(line, cell);
      if (resembles_quantity(cell)) found.near_quantities.add(line, cell);
    }
    if (is_word || role_ == Role::Category) add_category(cell, trains);
  }

  ColumnSurvey found;
  bool learns_from_test_rows = false;

 private:
  bool add_number(std::int64_t line, std::string_view cell, bool trains) {
    const Readings readings{read_number(cell, Decimal::Point), read_number(cell, Decimal::Comma)};
    if (!add_readings(found.numbers, readings, line, cell, trains)) return false;
    const double value = readings[0] ? *readings[0] : *readings[1];
    if (std::abs(value) > kLargestNumber) found.too_large.add(line, cell);
    if (value != std::floor(value)) found.fractions.add(line, cell);
    found.is_row_number =
        found.is_row_number && (found.numbers.count == 1 || value == previous_ + 1);
    previous_ = value;
    return true;
  }

  bool add_date(std::int64_t line, std::string_view cell, bool trains) {
    const std::optional<double> day_first = read_date(cell, DateOrder::DayFirst);
    const Readings readings{day_first, may_depend_on_date_order(cell)
                                           ? read_date(cell, DateOrder::MonthFirst)
                                           : day_first};
    return add_readings(found.dates, readings, line, cell, trains);
  }

  void add_category(std::string_view cell, bool trains) {
    if ((!trains && !learns_from_test_rows) || found.categories.size() > kMaxCategories) return;
    ++found.category_cells;
    Category& category = found.categories[category_key(cell)];
    if (category.rows++ == 0) category.spelling = cell;
    found.merged_spellings = found.merged_spellings || category.spelling != cell;
  }

  Role role_;
  double previous_ = 0;
};

}  // namespace

Survey survey_table(const TableFile& file, const std::vector<Role>& roles,
                    std::optional<std::size_t> label, Split split) {
  std::vector<ColumnSurveyor> surveyors(roles.begin(), roles.end());
  if (label) surveyors[*label].learns_from_test_rows = true;
  Survey survey;
  file.for_each_row([&](const Row& row) {
    const std::string_view label_cell = label ? row.cells[*label] : "";
    if (label && is_missing(label_cell)) return survey.unlabelled.add(row.line, label_cell);
    const bool is_test = split.is_test(survey.rows++);
    survey.test_rows += is_test ? 1 : 0;
    for (std::size_t i = 0; i < surveyors.size(); ++i) {
      surveyors[i].add(row.line, row.cells[i], label_cell, !is_test);
    }
  });
  if (survey.rows == 0 && survey.unlabelled) {
    refuse(file.path(), "has no labels in column ", excerpt(file.names()[*label]));
  }
  if (survey.rows == 0) refuse(file.path(), "has a header, but no rows");
  for (ColumnSurveyor& surveyor : surveyors) survey.columns.push_back(std::move(surveyor.found));
  return survey;
}

Decimal find_decimal(const TableFile& file, const Survey& survey, std::size_t column,
                     std::optional<Decimal> chosen) {
  if (const auto convention =
          find_convention(file, survey, column, &ColumnSurvey::numbers, chosen, "decimal mark"))
    return *convention;
  // In countries where 1.500 means 1500, spreadsheets separate cells with semicolons. So with any
  // other delimiter, a point is taken as the decimal mark.
  const CellTally& ambiguous = survey.columns[column].numbers.ambiguous;
  if (file.delimiter() != ';' && ambiguous.cell.find(',') == std::string::npos)
    return Decimal::Point;
  file.refuse_cell(ambiguous.line, column, ambiguous.cell,
                   "could have decimals or thousands; give --decimal point or --decimal comma");
}

DateOrder find_date_order(const TableFile& file, const Survey& survey, std::size_t column,
                          std::optional<DateOrder> chosen) {
  if (const auto convention = find_convention(file, survey, column, &ColumnSurvey::dates, chosen,
                                              "order of day and month"))
    return *convention;
  const CellTally& ambiguous = survey.columns[column].dates.ambiguous;
  file.refuse_cell(ambiguous.line, column, ambiguous.cell,
                   "could be two dates; give --dates day-first or --dates month-first");
}

}  // namespace mlp
