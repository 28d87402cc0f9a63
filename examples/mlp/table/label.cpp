#include "label.hpp"

#include <algorithm>

#include "text.hpp"

namespace mlp {
namespace {

constexpr std::size_t kMaxTableClasses = 1000;

/// Whether the training rows' classes are 0, 1, 2 and so on, or start at 1.
bool are_numbered(const std::vector<Category>& classes) {
  std::vector<double> values;
  for (const Category& category : classes) {
    if (category.rows == 0) continue;
    values.push_back(read_number(category_key(category.spelling), Decimal::Point).value_or(-1));
  }
  return (values.front() == 0 || values.front() == 1) &&
         values.back() - values.front() == static_cast<double>(values.size() - 1);
}

/// A word such as "NA" may be a class if the classes are words, and it is as common as one of them.
void refuse_missing_class(const TableFile& file, const Survey& survey, std::size_t label) {
  const ColumnSurvey& found = survey.columns[label];
  const CellTally& skipped = survey.unlabelled_by_word;
  if (skipped.count < 2 || (!found.words && !is_none(skipped.cell))) return;
  const auto is_no_commoner = [&](const Category& category) {
    return category.rows > 0 && category.rows <= skipped.count;
  };
  if (std::ranges::none_of(found.categories.all, is_no_commoner)) return;
  file.refuse_cell(skipped.line, label, skipped.cell,
                   concat("could be a class or a missing label, in ", counted(skipped.count, "row"),
                          "; give --missing '' to make it a class, or --missing ", skipped.cell,
                          " to skip those rows"));
}

}  // namespace

void check_guessed_label(const TableFile& file, const TableOptions& options, const Survey& survey,
                         std::size_t label) {
  if (!options.label.empty() || survey.rows + survey.unlabelled.count < kFewRows) return;
  const ColumnSurvey& found = survey.columns[label];
  const bool is_mostly_empty =
      survey.unlabelled.count - survey.unlabelled_by_word.count > survey.rows;
  const bool is_id = found.rises && !found.fractions && is_name_of_id(file.names()[label]);
  if (is_mostly_empty || is_id) {
    refuse(file.path(), "column ", excerpt(file.names()[label]), " is the last, but ",
           is_id ? "looks like an id" : "is empty in most rows", "; name the label with --label");
  }
}

void check_classes(const TableFile& file, const TableOptions& options, const Survey& survey,
                   const Roles& roles) {
  const ColumnSurvey& found = survey.columns[roles.label];
  const Categories& classes = found.categories;
  const std::string name = excerpt(file.names()[roles.label]);
  const bool is_forced = roles.is_categorical[roles.label];
  if (!options.missing) refuse_missing_class(file, survey, roles.label);

  const bool are_many_numbers = !found.words && found.numbers && classes.trained > kMaxBands;
  const bool is_over_limit = classes.all.size() > kMaxTableClasses;
  if (is_over_limit ||
      (!is_forced && ((are_many_numbers && found.fractions) || found.is_mostly_unique()))) {
    refuse(file.path(), "column ", name, " has too many different values to be classes; choose ",
           "another with --label", found.numbers ? ", or predict it with --task regression" : "",
           is_over_limit ? "" : ", or insist with --categorical");
  }
  if (!is_forced && !options.task_is_given && are_many_numbers && !are_numbered(classes.all)) {
    refuse(file.path(), "column ", name, " has ", classes.all.size(), " different numbers, which ",
           "could be amounts or classes; give --task regression or --task classification");
  }
  if (!is_forced && found.words && found.numbers.count >= 10 * found.words.count) {
    file.refuse_cell(found.words.line, roles.label, found.words.cell,
                     "is not a number, unlike most labels; correct it, or give the column to "
                     "--categorical");
  }
  if (classes.all.size() < 2) {
    refuse(file.path(), "column ", name, " has only one class, ", listed(classes.names()),
           "; choose another with --label");
  }
}

}  // namespace mlp
