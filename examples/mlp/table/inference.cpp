#include "inference.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "label.hpp"
#include "summary.hpp"
#include "text.hpp"

namespace mlp {
namespace {

using Kind = Column::Kind;

constexpr const char* kRemedies =
    "; correct it, name it with --missing, or give the column to --categorical or --ignore";

/// Counts the training cells like "3B" if they are codes. They are amounts if they all have one
/// letter, which is then a unit, or only the letters for thousands, millions and so on.
std::int64_t lettered_codes(const ColumnSurvey& found) {
  std::bitset<26> others = found.letters;
  for (const char multiple : std::string_view("KMBGT")) others.reset(multiple - 'A');
  return found.letters.count() > 1 && others.any() ? found.lettered.in_training : 0;
}

/// Whether a column holds categories or ids, although some of its cells may be numbers.
bool holds_names(const ColumnSurvey& found) {
  constexpr std::size_t kSeveralCodes = 5;
  const std::int64_t words = found.words.in_training;
  const std::int64_t quantities = found.numbers.in_training + found.dates.in_training;
  if (words == 0) return false;
  if (!found.numbers && !found.dates) return true;
  // One word among numbers probably marks a missing value. A few numbers among several words are
  // names too, like the car model "500".
  if (found.categories.trained > 1 && words >= 10 * quantities) return true;
  const std::int64_t codes = found.codes.in_training + lettered_codes(found);
  return !found.fractions && !found.dates && found.categories.trained >= kSeveralCodes &&
         10 * codes >= words + quantities;
}

bool holds_long_numbers(const ColumnSurvey& found) {
  return 2 * found.long_numbers.in_training > found.numbers.in_training && !found.fractions;
}

/// Returns the column's times or months, if its training rows hold nothing else.
const Readable* times_or_months(const ColumnSurvey& found) {
  if (found.numbers.in_training + found.dates.in_training > 0) return nullptr;
  for (const Readable* kind : {&found.times, &found.months}) {
    if (kind->in_training > 0 && kind->in_training == found.words.in_training) return kind;
  }
  return nullptr;
}

class SchemaBuilder {
 public:
  SchemaBuilder(const TableFile& file, const TableOptions& options, bool regression,
                const Split& split)
      : file_(file),
        options_(options),
        regression_(regression),
        roles_(assign_roles(file, options, regression)),
        survey_(survey_table(file, roles_.of_column, roles_.label, split)) {
    check_guessed_label(file, options, survey_, roles_.label);
    // In the role `Guess`, numbers are not counted as categories. If a column turns out to be names
    // with numbers among them, survey the table again with that column as `Category`.
    std::vector<Role> next_roles = roles_.of_column;
    is_category_ = roles_.is_categorical;
    for (std::size_t i = 0; i < next_roles.size(); ++i) {
      const ColumnSurvey& found = survey_.columns[i];
      const bool are_names = options.resumes_version_1
                                 ? holds_names(found)
                                 : (holds_names(found) || holds_long_numbers(found)) &&
                                       times_or_months(found) == nullptr;
      if (i == roles_.label || is_category_[i] || !are_names) continue;
      if (!is_name_of_id(file.names()[i])) refuse_unreadable_quantities(i);
      is_category_[i] = true;
      if (found.numbers || found.dates) next_roles[i] = Role::Category;
    }
    if (next_roles == roles_.of_column) return;
    survey_.kept.reset();  // The rows must not be in memory twice.
    survey_ = survey_table(file, next_roles, roles_.label, split);
  }

  Inference infer() && {
    Inference result;
    Schema& schema = result.schema;
    schema.label = roles_.label;
    schema.has_header = file_.has_header();
    std::vector<std::string> readings;
    for (const std::string& name : file_.names()) {
      const std::size_t index = schema.columns.size();
      Column& column = schema.columns.emplace_back(Column{.name = name});
      if (index == roles_.label) {
        result.target = column;
        readings.push_back("the label: " + (regression_ ? fit_number_label(result.target)
                                                        : fit_class_label(result.target)));
      } else {
        readings.push_back(fit_input(index, column));
      }
    }
    if (std::ranges::all_of(schema.columns,
                            [](auto& column) { return column.kind == Kind::Unused; })) {
      refuse(file_.path(), "has no column to learn from: each is ignored, constant, an id or a ",
             "copy of the label");
    }
    leave_out_renamed_labels(schema, readings);
    schema.conventions = find_conventions(file_, survey_, schema, result.target, options_);
    result.summary = summarise_columns(file_.names(), readings, roles_.label);
    result.survey = std::move(survey_);
    return result;
  }

 private:
  [[noreturn]] void refuse_at(const CellTally& cell, std::size_t index,
                              const std::string& problem) const {
    file_.refuse_cell(cell.line, index, cell.cell, problem);
  }

  void refuse_unreadable_quantities(std::size_t index) const {
    const ColumnSurvey& found = survey_.columns[index];
    const std::int64_t unreadable = found.near_quantities.in_training - lettered_codes(found);
    if (found.categories.trained > kMaxBands && 10 * unreadable >= 9 * found.words.in_training &&
        !found.long_numbers) {
      const bool has_readable = (found.times || found.months) && found.other_words;
      refuse_at(has_readable ? found.other_words : found.near_quantities, index,
                "is neither a plain number nor a date such as 2024-12-31; rewrite the column, or "
                "give it to --categorical or --ignore");
    }
  }

  /// Leaves out the inputs that are the label in other words or units, unless no other remains.
  void leave_out_renamed_labels(Schema& schema, std::vector<std::string>& readings) const {
    if (survey_.rows < kFewRows || options_.resumes_version_1) return;
    const std::size_t classes = survey_.columns[roles_.label].categories.trained;
    std::vector<std::size_t> renamed;
    bool has_other_input = false;
    for (std::size_t i = 0; i < schema.columns.size(); ++i) {
      if (schema.columns[i].kind == Kind::Unused) continue;
      const LabelComparison& to_label = survey_.columns[i].to_label;
      if (!roles_.is_categorical[i] &&
          (regression_ ? to_label.rescales() : to_label.renames(classes))) {
        renamed.push_back(i);
      } else {
        has_other_input = true;
      }
    }
    if (!has_other_input) return;
    for (const std::size_t i : renamed) {
      schema.columns[i] = {.name = file_.names()[i]};
      readings[i] = regression_
                        ? "left out: it repeats the label in another unit"
                        : "left out: it repeats the label in other words; --categorical keeps it";
    }
  }

  // Each `fit_` function fills in its `Column`, and returns that column's text for the summary.

  std::string fit_input(std::size_t index, Column& column) const {
    const ColumnSurvey& found = survey_.columns[index];
    if (roles_.of_column[index] == Role::Skip) {
      return index == 0 && file_.has_row_names() ? "left out: it names the rows" : "ignored";
    }
    if (found.missing.in_training == survey_.rows - survey_.test_rows)
      return "left out: it is empty";
    const bool has_enough_rows = survey_.rows >= kFewRows;
    if (has_enough_rows && found.to_label.is_copy()) return "left out: it repeats the label";
    const bool may_be_id = has_enough_rows && !is_category_[index] && found.numbers &&
                           !found.dates && (!found.fractions || found.is_row_number);
    const bool rises = options_.resumes_version_1 ? found.is_row_number : found.rises;
    if (may_be_id && rises && may_be_name_of_id(column.name))
      return "left out: it numbers the rows";
    if (may_be_id && !options_.resumes_version_1 && is_name_of_id(column.name) &&
        (rises || found.is_mostly_unique())) {
      return "left out: it is named like an id, and its values seldom repeat";
    }
    std::string reading = is_category_[index] ? fit_categories(index, column)
                                              : fit_quantity(index, column, kRemedies);
    if (column.kind == Kind::Unused) return reading;
    if (may_be_id && found.rises) return reading + "; if it is an id, --ignore it";
    if (found.missing) reading += concat("; ", found.missing.count, " missing");
    return reading;
  }

  /// Returns the kind of a column that holds no categories, and its values in the training rows.
  std::pair<Kind, Moments> read_quantities(std::size_t index, const char* remedies) const {
    const ColumnSurvey& found = survey_.columns[index];
    if (const Readable* kind = times_or_months(found)) {
      return {kind == &found.times ? Kind::Time : Kind::Date, kind->training};
    }
    const bool is_date = found.dates.in_training > found.numbers.in_training;
    const CellTally& other_kind = is_date ? found.numbers : found.dates;
    const CellTally& stray = found.words ? found.words : other_kind;
    if (stray) refuse_at(stray, index, concat("is not a ", is_date ? "date" : "number", remedies));
    if (found.too_large) refuse_at(found.too_large, index, "is too large; the limit is 1e100");
    if (is_date) {
      const DateOrder order = find_date_order(file_, survey_, index, options_.dates);
      return {Kind::Date, found.dates.training[static_cast<int>(order)]};
    }
    const Decimal decimal = find_decimal(file_, survey_, index, options_.decimal);
    return {Kind::Number, found.numbers.training[static_cast<int>(decimal)]};
  }

  std::string fit_quantity(std::size_t index, Column& column, const char* remedies) const {
    const bool has_missing = survey_.columns[index].missing_in_training;
    const auto [kind, moments] = read_quantities(index, remedies);
    const double deviation = std::sqrt(moments.squares / std::max(moments.count, 1.0));
    if (moments.count == 0 || (deviation == 0 && !has_missing)) {
      return "left out: it is the same in every training row";
    }
    column.kind = kind;
    column.mean = moments.mean;
    column.scale = deviation > 0 ? deviation : 1;
    column.flags_missing = has_missing;
    if (kind == Kind::Date) return concat("date, sd ", std::setprecision(4), deviation, " days");
    if (kind == Kind::Time) {
      return concat("time of day, sd ", std::setprecision(4), 24 * deviation, " hours");
    }
    return concat("number, mean ", std::setprecision(5), column.mean, ", sd ", std::setprecision(4),
                  deviation);
  }

  std::string fit_categories(std::size_t index, Column& column) const {
    const ColumnSurvey& found = survey_.columns[index];
    const bool is_forced = roles_.is_categorical[index];
    const std::size_t limit = options_.resumes_version_1 ? 1000 : kMaxCategories;
    if (found.categories.is_cut_short || found.categories.all.size() > limit) {
      if (!is_forced) return concat("left out: it has over ", limit, " different values");
      refuse(file_.path(), "column ", excerpt(column.name), " has over ", limit,
             " categories, which is the limit");
    }
    if (!is_forced && found.is_mostly_unique()) {
      return "left out: its values seldom repeat, like ids; --categorical keeps it";
    }
    const std::size_t count = found.categories.all.size();
    if (count + (found.missing_in_training ? 1 : 0) < 2) {
      return "left out: it is the same in every training row";
    }
    return keep_categories(found, column, count == 1 ? " category: " : " categories: ");
  }

  static std::string keep_categories(const ColumnSurvey& found, Column& column, const char* noun) {
    column.kind = Kind::Category;
    column.categories = found.categories.names();
    return concat(column.categories.size(), noun, listed(column.categories),
                  found.categories.has_merged ? "; some are spelt in several ways" : "");
  }

  std::string fit_number_label(Column& target) const {
    std::string reading = fit_quantity(roles_.label, target, ", which --task regression needs");
    if (target.kind != Kind::Number) {
      refuse(file_.path(), "column ", excerpt(target.name),
             " must hold numbers that vary, to be the label of a regression");
    }
    return reading;
  }

  std::string fit_class_label(Column& target) const {
    check_classes(file_, options_, survey_, roles_);
    const ColumnSurvey& found = survey_.columns[roles_.label];
    std::vector<std::string> singletons;  // A class with only one row is often a misspelling.
    for (const Category& category : found.categories.all) {
      if (category.rows + category.test_rows == 1 && survey_.rows >= kFewRows)
        singletons.push_back(category.spelling);
    }
    return keep_categories(found, target, " classes: ") +
           (singletons.empty() ? "" : "; only one row has " + listed(singletons));
  }

  const TableFile& file_;
  const TableOptions& options_;
  bool regression_;
  Roles roles_;
  Survey survey_;
  std::vector<bool> is_category_;
};

}  // namespace

Inference infer_schema(const TableFile& file, const TableOptions& options, bool regression,
                       const Split& split) {
  return SchemaBuilder(file, options, regression, split).infer();
}

}  // namespace mlp
