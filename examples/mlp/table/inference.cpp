#include "inference.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "text.hpp"

namespace mlp {
namespace {

using Kind = Column::Kind;

/// A column of values like "12 kg" may have this many different ones and still be categories, as
/// age bands are. With more, it is taken to hold measurements.
constexpr std::size_t kMaxBands = 12;
/// With fewer rows than this, a column could look like an id or a copy of the label by chance.
constexpr std::int64_t kFewRows = 20;
constexpr const char* kRemedies = "; correct it, or give the column to --categorical or --ignore";

std::optional<std::size_t> by_name_or_number(const TableFile& file, const std::string& name) {
  if (const auto column = file.find(name)) return column;
  for (std::size_t i = 0; i < file.names().size(); ++i) {
    if (std::to_string(i + 1) == trimmed(name)) return i;
  }
  return std::nullopt;
}

std::size_t require_column(const TableFile& file, const char* flag, const std::string& name) {
  if (const auto column = by_name_or_number(file, name)) return *column;
  refuse(file.path(), "has no column ", excerpt(name), " for ", flag,
         file.has_header()
             ? "; it has " + listed(file.names(), 20)
             : concat("; it has no header, so give a number from 1 to ", file.names().size()));
}

/// Finds the columns that a flag names. Each of `lists` is one name, or several separated by
/// commas.
std::vector<std::size_t> require_columns(const TableFile& file, const char* flag,
                                         const std::vector<std::string>& lists) {
  std::vector<std::size_t> columns;
  for (const std::string& list : lists) {
    std::istringstream names(list);
    for (std::string name; std::getline(names, name, file.find(list) ? '\0' : ',');) {
      columns.push_back(require_column(file, flag, name));
    }
  }
  return columns;
}

/// Whether a column holds categories, even if a few are numbers, like the car model "500". A column
/// with numbers and only one word does not count, since that word probably marks a missing value.
bool is_mostly_words(const ColumnSurvey& found) {
  const std::int64_t quantities = found.numbers.count + found.dates.count;
  if (!found.words || quantities == 0) return found.words.count > 0;
  return found.categories.size() > 1 && found.words.count >= 10 * quantities;
}

bool is_mostly_unique(const ColumnSurvey& found) {
  return found.category_cells >= kFewRows &&
         2 * std::ssize(found.categories) > found.category_cells;
}

bool is_named_like_an_id(const std::string& name) {
  const std::string key = name_key(name);
  return key.ends_with("id") || key == "index" || key.starts_with('#') ||
         key.starts_with("unnamed");
}

/// Sorts the categories by value if all are numbers, and otherwise by key. The order of the model's
/// inputs then does not depend on the order of the rows.
std::vector<std::string> sorted_categories(const ColumnSurvey& found) {
  std::vector<std::string> names;
  names.reserve(found.categories.size());
  for (const auto& [key, category] : found.categories) names.push_back(category.spelling);
  if (!found.words) {
    std::ranges::stable_sort(names, {}, [](const std::string& name) {
      return read_number(category_key(name), Decimal::Point).value_or(0);
    });
  }
  return names;
}

/// Shortens the summary of a wide table. It keeps the first lines, the label's line, and the lines
/// that describe anything but a plain number.
void shorten(std::vector<std::string>& summary, std::size_t label) {
  constexpr std::size_t kMaxLines = 40;
  std::vector<std::string> kept;
  for (std::size_t i = 0; i < summary.size(); ++i) {
    const bool is_plain = summary[i].find("  number, ") != std::string::npos &&
                          summary[i].find(';') == std::string::npos;
    if (summary.size() <= kMaxLines || i < 5 || i == label ||
        (!is_plain && kept.size() < kMaxLines)) {
      kept.push_back(summary[i]);
    }
  }
  if (kept.size() < summary.size()) {
    kept.push_back("and " + counted(std::ssize(summary) - std::ssize(kept), "more column"));
  }
  summary = std::move(kept);
}

class SchemaBuilder {
 public:
  SchemaBuilder(const TableFile& file, const TableOptions& options, bool regression, Split split)
      : file_(file),
        options_(options),
        regression_(regression),
        label_(options.label.empty() ? file.names().size() - 1
                                     : require_column(file, "--label", options.label)),
        roles_(file.names().size(), Role::Guess) {
    if (roles_.size() < 2) {
      refuse(file.path(), "has one column; put commas, semicolons or tabs between the cells");
    }
    assign_roles();
    survey_ = survey_table(file, roles_, label_, split);

    // In the role `Guess`, numbers are not counted as categories. If a column turns out to be words
    // with a few numbers among them, survey the table again with that column as `Category`.
    const std::vector<Role> first_roles = roles_;
    for (std::size_t i = 0; i < roles_.size(); ++i) {
      const ColumnSurvey& found = survey_.columns[i];
      if (i == label_ || roles_[i] != Role::Guess || !is_mostly_words(found)) continue;
      refuse_unreadable_quantities(i);
      if (found.numbers || found.dates) roles_[i] = Role::Category;
    }
    if (roles_ != first_roles) survey_ = survey_table(file, roles_, label_, split);
  }

  Inference infer() && {
    Inference result;
    result.schema = {.columns = {}, .label = label_, .has_header = file_.has_header()};
    std::size_t name_width = 0;
    for (const std::string& name : file_.names()) {
      name_width = std::max(name_width, excerpt(name).size());
    }
    for (std::size_t i = 0; i < roles_.size(); ++i) {
      Column column{.name = file_.names()[i]};
      std::string reading;
      if (i == label_) {
        result.target = column;
        reading = "the label: " +
                  (regression_ ? fit_number_label(result.target) : fit_class_label(result.target));
      } else {
        reading = fit_input(i, column);
      }
      result.summary.push_back(concat(std::left, std::setw(static_cast<int>(name_width)),
                                      excerpt(column.name), "  ", reading));
      result.schema.columns.push_back(std::move(column));
    }
    shorten(result.summary, label_);
    if (result.schema.width() == 0) {
      refuse(file_.path(), "has no column to learn from: each is ignored, constant, an id or a ",
             "copy of the label");
    }
    result.survey = std::move(survey_);
    return result;
  }

 private:
  void assign_roles() {
    const auto assign = [&](const char* flag, const std::vector<std::string>& lists, Role role) {
      for (const std::size_t column : require_columns(file_, flag, lists)) {
        if (column == label_ && (role == Role::Skip || regression_)) {
          refuse(file_.path(), "column ", excerpt(file_.names()[column]),
                 " is the label, so it cannot be given to ", flag, "; choose another with --label");
        }
        roles_[column] = role;
      }
    };
    assign("--categorical", options_.categorical, Role::Category);
    assign("--ignore", options_.ignore, Role::Skip);
    classes_are_forced_ = roles_[label_] == Role::Category;
    if (!regression_) roles_[label_] = Role::Category;
    // `find` throws if two columns share a name. Later files could not be matched by name, and a
    // column "Species" beside the label "species" would leak the label into the inputs.
    for (std::size_t i = 0; i < roles_.size() && file_.has_header(); ++i) {
      if (roles_[i] != Role::Skip) file_.find(file_.names()[i]);
    }
  }

  [[noreturn]] void refuse_at(const CellTally& cell, std::size_t index,
                              const std::string& problem) const {
    file_.refuse_cell(cell.line, index, cell.cell, problem);
  }

  void refuse_unreadable_quantities(std::size_t index) const {
    const ColumnSurvey& found = survey_.columns[index];
    if (found.categories.size() > kMaxBands &&
        10 * found.near_quantities.count >= 9 * found.words.count) {
      refuse_at(found.near_quantities, index,
                "is neither a plain number nor a date such as 2024-12-31; rewrite the column, or "
                "give it to --categorical or --ignore");
    }
  }

  // Each `fit_` function fills in its `Column`, and returns that column's text for the summary.

  std::string fit_input(std::size_t index, Column& column) const {
    const ColumnSurvey& found = survey_.columns[index];
    if (roles_[index] == Role::Skip) return "ignored";
    if (found.missing.count == survey_.rows) return "left out: it is empty";
    if (found.copies_label && survey_.rows >= kFewRows) return "left out: it repeats the label";
    const bool is_category = roles_[index] == Role::Category || is_mostly_words(found);
    std::string reading =
        is_category ? fit_categories(index, column) : fit_quantity(index, column, kRemedies);
    if (column.kind == Kind::Number && found.is_row_number && survey_.rows >= kFewRows) {
      if (!is_named_like_an_id(column.name)) return reading + "; if it is an id, --ignore it";
      column = {.name = column.name};
      return "left out: it numbers the rows";
    }
    if (found.missing && column.kind != Kind::Unused) {
      reading += concat("; ", found.missing.count, " missing");
    }
    return reading;
  }

  std::string fit_quantity(std::size_t index, Column& column, const char* remedies) const {
    const ColumnSurvey& found = survey_.columns[index];
    const bool is_date = found.dates.count > found.numbers.count;
    const CellTally& other_kind = is_date ? found.numbers : found.dates;
    const CellTally& stray = found.words ? found.words : other_kind;
    if (stray) refuse_at(stray, index, concat("is not a ", is_date ? "date" : "number", remedies));
    if (found.too_large) refuse_at(found.too_large, index, "is too large; the limit is 1e100");

    const Moments& moments = is_date ? found.dates.training[static_cast<int>(
                                           find_date_order(file_, survey_, index, options_.dates))]
                                     : found.numbers.training[static_cast<int>(
                                           find_decimal(file_, survey_, index, options_.decimal))];
    const double deviation = std::sqrt(moments.squares / std::max(moments.count, 1.0));
    if (moments.count == 0 || (deviation == 0 && !found.missing_in_training)) {
      return "left out: it is the same in every training row";
    }
    column.kind = is_date ? Kind::Date : Kind::Number;
    column.mean = moments.mean;
    column.scale = deviation > 0 ? deviation : 1;
    column.flags_missing = found.missing_in_training;
    if (is_date) return concat("date, sd ", std::setprecision(4), deviation, " days");
    return concat("number, mean ", std::setprecision(5), column.mean, ", sd ", std::setprecision(4),
                  deviation);
  }

  std::string fit_categories(std::size_t index, Column& column) const {
    const ColumnSurvey& found = survey_.columns[index];
    const bool is_forced =
        std::ranges::count(require_columns(file_, "--categorical", options_.categorical), index) >
        0;
    if (found.categories.size() > kMaxCategories) {
      if (!is_forced) return concat("left out: it has over ", kMaxCategories, " different values");
      refuse(file_.path(), "column ", excerpt(column.name), " has over ", kMaxCategories,
             " categories, which is the limit");
    }
    if (!is_forced && is_mostly_unique(found)) {
      return "left out: its values seldom repeat, like ids; --categorical keeps it";
    }
    if (found.categories.size() + (found.missing_in_training ? 1 : 0) < 2) {
      return "left out: it is the same in every training row";
    }
    return keep_categories(found, column,
                           found.categories.size() == 1 ? " category: " : " categories: ");
  }

  static std::string keep_categories(const ColumnSurvey& found, Column& column, const char* noun) {
    column.kind = Kind::Category;
    column.categories = sorted_categories(found);
    return concat(column.width(), noun, listed(column.categories),
                  found.merged_spellings ? "; some are spelt in several ways" : "");
  }

  std::string fit_number_label(Column& target) const {
    std::string reading = fit_quantity(label_, target, ", which --task regression needs");
    if (target.kind != Kind::Number) {
      refuse(file_.path(), "column ", excerpt(target.name),
             " must hold numbers that vary, to be the label of a regression");
    }
    return reading;
  }

  std::string fit_class_label(Column& target) const {
    const ColumnSurvey& found = survey_.columns[label_];
    const std::size_t classes = found.categories.size();
    const bool are_measurements = !found.words && found.fractions && classes > kMaxBands;
    if (classes > kMaxCategories ||
        (!classes_are_forced_ && (are_measurements || is_mostly_unique(found)))) {
      refuse(file_.path(), "column ", excerpt(target.name), " has too many different values to be ",
             "classes; choose another with --label",
             found.numbers ? ", or predict it with --task regression" : "",
             classes > kMaxCategories ? "" : ", or insist with --categorical");
    }
    if (!classes_are_forced_ && found.words && found.numbers.count >= 10 * found.words.count) {
      refuse_at(found.words, label_,
                "is not a number, unlike most labels; correct it, or give the column to "
                "--categorical");
    }
    if (classes < 2) {
      refuse(file_.path(), "column ", excerpt(target.name), " has only one class, ",
             listed(sorted_categories(found)), "; choose another with --label");
    }
    std::vector<std::string> singletons;  // A class with only one row is often a misspelling.
    for (const auto& [key, category] : found.categories) {
      if (category.rows == 1 && survey_.rows >= kFewRows) singletons.push_back(category.spelling);
    }
    return keep_categories(found, target, " classes: ") +
           (singletons.empty() ? "" : "; only one row has " + listed(singletons));
  }

  const TableFile& file_;
  const TableOptions& options_;
  bool regression_;
  std::size_t label_;
  std::vector<Role> roles_;
  bool classes_are_forced_ = false;
  Survey survey_;
};

}  // namespace

Inference infer_schema(const TableFile& file, const TableOptions& options, bool regression,
                       Split split) {
  return SchemaBuilder(file, options, regression, split).infer();
}

}  // namespace mlp
