#include "survey.hpp"

#include "column_surveyor.hpp"
#include "text.hpp"

namespace mlp {
namespace {

/// Compares the `open` columns of a row with its label, and removes those that need no more rows.
void compare_with_label(const Row& row, std::size_t label, bool is_number,
                        std::vector<ColumnSurveyor>& surveyors, std::vector<std::size_t>& open) {
  const LabelCell cell{category_key(row.cells[label]),
                       is_number ? read_number_either_way(row.cells[label]) : std::nullopt};
  for (const std::size_t i : open) surveyors[i].found.to_label.add(row.cells[i], cell);
  std::erase_if(open, [&](std::size_t i) { return !surveyors[i].found.to_label.is_open(); });
}

void add_unlabelled(Survey& survey, const Row& row, std::size_t label) {
  const std::string_view cell = label < row.written.size() ? trimmed(row.written[label]) : "";
  survey.unlabelled.add(row.line, cell);
  if (!cell.empty() && std::ranges::all_of(cell, is_letter))
    survey.unlabelled_by_word.add(row.line, cell);
}

/// A column that shows the convention that it had in training says nothing about the others.
template <class Convention>
void add_shown(std::array<bool, 2>& shown, const Quantities& found,
               std::optional<Convention> saved) {
  for (int convention = 0; convention < 2; ++convention) {
    if (found.only[convention] && saved != static_cast<Convention>(convention))
      shown[convention] = true;
  }
}

ColumnConventions saved_for(const TableFile& file, std::size_t column) {
  return file.saved(column) != nullptr ? *file.saved(column) : ColumnConventions{};
}

template <class Convention>
std::optional<Convention> only_one_of(const std::array<bool, 2>& shown) {
  if (shown[0] == shown[1]) return std::nullopt;
  return static_cast<Convention>(shown[1]);
}

/// Returns the `chosen` convention if there is one, and otherwise the one that the column's own
/// cells show. Returns nothing if they are ambiguous.
template <class Convention>
std::optional<Convention> own_convention(const TableFile& file, std::size_t column,
                                         const Quantities& found, std::optional<Convention> chosen,
                                         const char* difference) {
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
  return std::nullopt;
}

bool shows_a_convention(const Quantities& found) {
  return found.only[0] || found.only[1] || found.ambiguous;
}

}  // namespace

Survey survey_table(const TableFile& file, const std::vector<Role>& roles,
                    std::optional<std::size_t> label, const Split& split) {
  std::vector<ColumnSurveyor> surveyors(roles.begin(), roles.end());
  if (label) surveyors[*label].is_label = true;
  std::vector<std::size_t> used, compared;
  for (std::size_t i = 0; i < roles.size(); ++i) {
    if (roles[i] == Role::Skip) continue;
    used.push_back(i);
    if (label && i != *label && roles[i] != Role::Keep) compared.push_back(i);
  }
  Survey survey;
  survey.kept.emplace(used);
  RowSurveyor row_surveyor(used);
  file.for_each_row([&](const Row& row) {
    const std::size_t omitted = roles.size() - std::min(roles.size(), row.written.size());
    survey.omitted_cells = std::max(survey.omitted_cells, omitted);
    if (label && is_missing(row.cells[*label])) return add_unlabelled(survey, row, *label);
    const std::int64_t index = survey.rows++;
    const bool trains = !split.is_test(index);
    survey.test_rows += trains ? 0 : 1;
    const std::span<const double> numbers = row_surveyor.add(row, index, trains, surveyors);
    if (survey.kept && !survey.kept->add(row, numbers)) survey.kept.reset();
    if (trains && !compared.empty()) {
      compare_with_label(row, *label, roles[*label] == Role::Guess, surveyors, compared);
    }
  });
  if (survey.rows == 0 && survey.unlabelled) {
    refuse(file.path(), "has no labels in column ", excerpt(file.names()[*label]));
  }
  if (survey.rows == 0) refuse(file.path(), "has a header, but no rows");
  survey.columns.reserve(roles.size());
  for (std::size_t i = 0; i < roles.size(); ++i) {
    const ColumnSurvey& found = survey.columns.emplace_back(std::move(surveyors[i]).finish());
    if (found.words) continue;
    add_shown(survey.shown_decimals, found.numbers, saved_for(file, i).decimal);
    add_shown(survey.shown_date_orders, found.dates, saved_for(file, i).dates);
  }
  return survey;
}

Decimal find_decimal(const TableFile& file, const Survey& survey, std::size_t column,
                     std::optional<Decimal> chosen) {
  const Quantities& found = survey.columns[column].numbers;
  if (const auto own = own_convention(file, column, found, chosen, "decimal mark")) return *own;
  if (const auto shown = only_one_of<Decimal>(survey.shown_decimals)) return *shown;
  // In countries where 1.500 means 1500, spreadsheets separate cells with semicolons. So a decimal
  // point is in doubt if they are new in this file, and is the default with any other delimiter.
  const bool has_semicolons = file.delimiter() == ';';
  if (const auto saved = saved_for(file, column).decimal) {
    if (*saved == Decimal::Comma || !has_semicolons || file.saved()->delimiter == ';')
      return *saved;
  }
  const CellTally& ambiguous = found.ambiguous;
  if (!has_semicolons && ambiguous.cell.find(',') == std::string::npos) return Decimal::Point;
  file.refuse_cell(ambiguous.line, column, ambiguous.cell,
                   "could have decimals or thousands; give --decimal point or --decimal comma");
}

DateOrder find_date_order(const TableFile& file, const Survey& survey, std::size_t column,
                          std::optional<DateOrder> chosen) {
  const Quantities& found = survey.columns[column].dates;
  if (const auto own = own_convention(file, column, found, chosen, "order of day and month"))
    return *own;
  if (const auto shown = only_one_of<DateOrder>(survey.shown_date_orders)) return *shown;
  if (const auto saved = saved_for(file, column).dates) return *saved;
  file.refuse_cell(found.ambiguous.line, column, found.ambiguous.cell,
                   "could be two dates; give --dates day-first or --dates month-first");
}

Conventions find_conventions(const TableFile& file, const Survey& survey, const Schema& schema,
                             const Column& target, const TableOptions& options) {
  Conventions conventions{.delimiter = file.delimiter(),
                          .missing = options.missing,
                          .omitted_cells = survey.omitted_cells};
  const std::int64_t rows = survey.rows - survey.test_rows;
  for (std::size_t i = 0; i < schema.columns.size(); ++i) {
    const Column::Kind kind = i == schema.label ? target.kind : schema.columns[i].kind;
    const ColumnSurvey& found = survey.columns[i];
    ColumnConventions& column = conventions.columns.emplace_back();
    if (kind == Column::Kind::Unused) continue;
    if (kind == Column::Kind::Number) {
      column.decimal = options.decimal || shows_a_convention(found.numbers)
                           ? find_decimal(file, survey, i, options.decimal)
                           : only_one_of<Decimal>(survey.shown_decimals);
    } else if (kind == Column::Kind::Date) {
      column.dates = options.dates || shows_a_convention(found.dates)
                         ? find_date_order(file, survey, i, options.dates)
                         : only_one_of<DateOrder>(survey.shown_date_orders);
    } else if (kind == Column::Kind::Category) {
      column.is_often_new =
          10 * std::ranges::count(found.categories.all, 1, &Category::rows) > rows;
    }
    column.none_is_missing = file.none_is_missing(i);
    column.is_often_missing = 10 * found.missing.in_training > rows;
  }
  return conventions;
}

}  // namespace mlp
