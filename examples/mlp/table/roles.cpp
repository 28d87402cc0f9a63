#include "roles.hpp"

#include <algorithm>
#include <charconv>

#include "text.hpp"

namespace mlp {
namespace {

std::optional<std::size_t> by_name_or_number(const TableFile& file, const std::string& name) {
  if (const auto column = file.find(name)) return column;
  const std::string_view digits = trimmed(name);
  std::size_t number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (leading_digits(digits) != digits.size() || number < 1 || number > file.names().size())
    return std::nullopt;
  return number - 1;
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
    const char separator = file.find(list) ? '\0' : ',';
    std::istringstream names(list);
    for (std::string name; std::getline(names, name, separator);) {
      columns.push_back(require_column(file, flag, name));
    }
  }
  return columns;
}

bool is_name_of_label(const std::string& name) {
  const std::string key = name_key(name);
  return key == "label" || key == "target" || key == "class" || key == "outcome";
}

/// Throws if a column that would be an input is named like a label, and the last column is not.
void refuse_likelier_label(const TableFile& file, const std::vector<Role>& roles) {
  const std::vector<std::string>& names = file.names();
  if (is_name_of_label(names.back()) || name_key(names.back()) == "y") return;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (roles[i] != Role::Guess || !is_name_of_label(names[i])) continue;
    refuse(file.path(), "has a column ", excerpt(names[i]), ", but the label would be the last ",
           "column, ", excerpt(names.back()), "; give --label ", printable(names[i]),
           ", or name another column with --label");
  }
}

}  // namespace

Roles assign_roles(const TableFile& file, const TableOptions& options, bool regression) {
  const std::vector<std::string>& names = file.names();
  Roles roles{.label = options.label.empty() ? names.size() - 1
                                             : require_column(file, "--label", options.label),
              .of_column = std::vector(names.size(), Role::Guess),
              .is_categorical = std::vector(names.size(), false)};
  if (names.size() < 2) {
    refuse(file.path(), "has one column; put commas, semicolons or tabs between the cells");
  }
  const auto assign = [&](const char* flag, const std::vector<std::string>& lists, Role role) {
    for (const std::size_t column : require_columns(file, flag, lists)) {
      if (column == roles.label && (role == Role::Skip || regression)) {
        refuse(file.path(), "column ", excerpt(names[column]),
               " is the label, so it cannot be given to ", flag, "; choose another with --label");
      }
      roles.of_column[column] = role;
      roles.is_categorical[column] = role == Role::Category;
    }
  };
  if (file.has_row_names() && roles.label != 0) roles.of_column[0] = Role::Skip;
  assign("--categorical", options.categorical, Role::Category);
  assign("--ignore", options.ignore, Role::Skip);
  if (options.label.empty()) refuse_likelier_label(file, roles.of_column);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (roles.of_column[i] == Role::Skip) continue;
    // `find` throws if two columns share a name. Later files could not be matched by name, and a
    // column "Species" beside the label "species" would leak the label into the inputs.
    if (file.has_header()) file.find(names[i]);
    // Whether the values of a possible id repeat is found by counting them as categories.
    if (i == roles.label ? !regression : is_name_of_id(names[i]))
      roles.of_column[i] = Role::Category;
  }
  return roles;
}

bool is_name_of_id(const std::string& name) {
  const std::string key = name_key(name);
  if (key == "index" || key == "#1" || key == "unnamed: 0" || key.starts_with("id ")) return true;
  std::string_view last = key;
  if (last.ends_with('.')) last.remove_suffix(1);
  last.remove_prefix(last.find_last_of(" .-") + 1);
  if (last == "id" || last == "no" || last == "nr" || last == "key") return true;
  // In "OrderID", a capital starts the last word.
  const char before = name.size() > 2 ? name[name.size() - 3] : ' ';
  return before >= 'a' && before <= 'z' &&
         (name.ends_with("ID") || name.ends_with("Id") || name.ends_with("No"));
}

bool may_be_name_of_id(const std::string& name) {
  const std::string key = name_key(name);
  return key.ends_with("id") || key == "index" || key.starts_with('#') ||
         key.starts_with("unnamed");
}

}  // namespace mlp
