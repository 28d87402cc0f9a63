#include "table_file.hpp"

#include <algorithm>

#include "text.hpp"

namespace mlp {
namespace {

bool is_word_for_totals(std::string_view cell) {
  if (cell.size() < 5 || cell.size() > 12 || is_digit(cell.back())) return false;
  const std::string key = name_key(cell);
  return key == "total" || key == "total:" || key == "totals" || key == "grand total";
}

/// Tells rows that omit their empty last cells from rows that are damaged. The former are a habit
/// of the program that wrote the file, so a single short row is suspect. So is a last row that is
/// shorter than all others, because the file may be cut off.
class ShortRows {
 public:
  struct Place {
    std::int64_t line;
    std::size_t cells;
  };

  /// `fewest` is the length of the shortest row that is known to be sound.
  ShortRows(std::size_t columns, std::size_t fewest)
      : columns_(columns), fewest_(fewest), is_habit_(fewest < columns) {}

  void add(std::int64_t line, std::size_t cells) {
    fewest_ = std::min(fewest_, latest_.cells);
    latest_ = {line, cells};
    if (cells == columns_) return;
    if (first_) {
      is_habit_ = true;
    } else {
      first_ = latest_;
    }
  }

  /// Returns a row that is suspect, once all have been added.
  std::optional<Place> suspect() const {
    if (latest_.cells < fewest_) return latest_;
    return is_habit_ ? std::nullopt : first_;
  }

 private:
  std::size_t columns_;
  std::size_t fewest_;
  bool is_habit_;
  std::optional<Place> first_;
  Place latest_{0, SIZE_MAX};
};

}  // namespace

TableFile::TableFile(std::string path, const TableOptions& options,
                     const std::vector<std::string>& expected_names)
    : TableFile(std::move(path), options,
                {.flag = options.header, .expected_names = expected_names}, nullptr) {}

TableFile TableFile::like(const Schema& schema, std::string path, const TableOptions& options) {
  HeaderClues clues{.flag = options.header, .in_training = schema.has_header};
  for (const Column& column : schema.columns) {
    if (schema.has_header) clues.expected_names.push_back(column.name);
  }
  return {std::move(path), options, clues, &schema};
}

TableFile::TableFile(std::string path, const TableOptions& options, const HeaderClues& clues,
                     const Schema* schema)
    : path_(std::move(path)),
      saved_(schema != nullptr && schema->conventions ? &*schema->conventions : nullptr),
      missing_(options.missing || saved_ == nullptr ? options.missing : saved_->missing) {
  if (!options.encoding.empty()) csv_options_.encoding = options.encoding;
  lockstep::data::CsvReader csv(path_, csv_options_);
  csv_options_.delimiter = csv.delimiter();
  // A file for a model with one input may have one column, and then its spaces are inside cells.
  const auto is_used = [](const Column& column) { return column.kind != Column::Kind::Unused; };
  if (delimiter() == ' ' && schema != nullptr && (saved_ == nullptr || saved_->delimiter != ' ') &&
      std::ranges::count_if(schema->columns, is_used) == 1) {
    csv_options_.delimiter = ',';
    csv = lockstep::data::CsvReader(path_, csv_options_);
  }
  layout_ = find_layout(path_, csv, missing_, clues);
  for (std::size_t column = 0; column < names().size(); ++column) {
    columns_by_key_.emplace(name_key(names()[column]), column);
    none_is_missing_.push_back(schema == nullptr && !options.missing && !layout_.has_words[column]);
  }
  saved_columns_.resize(names().size());
  if (schema != nullptr && saved_ != nullptr)
    adopt_saved_columns(*schema, options.missing.has_value());
}

void TableFile::adopt_saved_columns(const Schema& schema, bool has_missing_flag) {
  for (std::size_t i = 0; i < schema.columns.size(); ++i) {
    if (schema.columns[i].kind == Column::Kind::Unused && i != schema.label) continue;
    if (const auto column = position_of(schema, i)) {
      saved_columns_[*column] = &saved_->columns[i];
      none_is_missing_[*column] = !has_missing_flag && saved_->columns[i].none_is_missing;
    }
  }
}

std::optional<std::size_t> TableFile::position_of(const Schema& schema, std::size_t index) const {
  if (schema.has_header && has_header()) {
    // A model from an earlier release may have two names that share a key now.
    const std::optional<std::size_t> exact = find_exact(schema.columns[index].name);
    return exact ? exact : find(schema.columns[index].name);
  }
  const std::size_t all = schema.columns.size();
  if (names().size() == all) return index;
  // A file with one column fewer is taken to lack the label. But if its rows end in empty cells,
  // the absent column is the last one, so that is accepted only if the label comes last.
  const bool lacks_label = names().size() == all - 1 && (!is_padded() || schema.label == all - 1);
  if (!lacks_label || index == schema.label) return std::nullopt;
  return index > schema.label ? index - 1 : index;
}

std::optional<std::size_t> TableFile::find(const std::string& name) const {
  const auto [first, end] = columns_by_key_.equal_range(name_key(name));
  if (first == end) return std::nullopt;
  if (const auto second = std::next(first); second != end) {
    refuse(path_, "columns ", first->second + 1, " and ", second->second + 1, " are both named ",
           excerpt(name), "; rename one");
  }
  return first->second;
}

std::optional<std::size_t> TableFile::find_exact(const std::string& name) const {
  std::optional<std::size_t> found;
  for (auto [entry, end] = columns_by_key_.equal_range(name_key(name)); entry != end; ++entry) {
    if (names()[entry->second] != name) continue;
    if (found) return std::nullopt;
    found = entry->second;
  }
  return found;
}

void TableFile::for_each_row(const std::function<void(const Row&)>& visit) const {
  lockstep::data::CsvReader csv(path_, csv_options_);
  for (std::int64_t i = 0; i < title_rows() + (has_header() ? 1 : 0); ++i) csv.next();
  const std::size_t columns = names().size();
  // Only a header shows that cells are omitted. Between spaces, any cell could be the absent one.
  const std::size_t fewest = has_header() && delimiter() != ' '
                                 ? std::max((columns + 1) / 2, std::min<std::size_t>(columns, 2))
                                 : columns;
  ShortRows short_rows(columns,
                       columns - std::min(columns, saved_ != nullptr ? saved_->omitted_cells : 0));
  Row row;
  std::int64_t totals = 0;
  bool last_is_total = false;
  while (csv.next()) {
    row.written = csv.cells();
    row.cells.assign(row.written.begin(), row.written.end());
    for (std::string_view& cell : row.cells) {
      if (!is_plainly_trimmed(cell)) cell = trimmed(cell);
    }
    const auto first = std::ranges::find_if_not(row.cells, &std::string_view::empty);
    if (first == row.cells.end()) continue;
    last_is_total = is_word_for_totals(*first);
    totals += last_is_total ? 1 : 0;
    row.line = csv.line();
    while (row.cells.size() > columns && row.cells.back().empty()) row.cells.pop_back();
    if (row.cells.size() > columns || row.cells.size() < fewest)
      refuse_length(row.line, row.cells.size());
    short_rows.add(row.line, row.cells.size());
    row.cells.resize(columns);
    for (std::size_t i = 0; i < columns; ++i) {
      std::string_view& cell = row.cells[i];
      if (missing_.may_contain(cell) &&
          (missing_.contains(cell) || (none_is_missing(i) && is_none(cell)))) {
        cell = {};
      }
    }
    visit(row);
  }
  if (const auto suspect = short_rows.suspect()) refuse_length(suspect->line, suspect->cells);
  if (last_is_total && totals == 1) {
    refuse(path_, "line ", row.line, " holds totals, not a sample; delete it");
  }
}

void TableFile::refuse_length(std::int64_t line, std::size_t cells) const {
  refuse(path_, "line ", line, " has ", counted(static_cast<std::int64_t>(cells), "cell"),
         ", but the table has ", counted(std::ssize(names()), "column"),
         cells > names().size()
             ? "; a cell with " + in_quotes(std::string(1, delimiter())) + " in it needs quotes"
             : "");
}

void TableFile::refuse_cell(std::int64_t line, std::size_t column, std::string_view cell,
                            const std::string& problem) const {
  refuse(path_, "line ", line, ", column ", excerpt(names()[column]), ": ", excerpt(cell), ' ',
         problem);
}

}  // namespace mlp
