#include "table_file.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "text.hpp"

namespace mlp {
namespace {

/// A copy of one of the file's first rows.
struct BufferedRow {
  std::int64_t line;
  std::vector<std::string> cells;

  /// The number of cells up to the last one that is not empty.
  std::size_t used() const {
    std::size_t count = cells.size();
    while (count > 0 && cells[count - 1].empty()) --count;
    return count;
  }
};

std::vector<BufferedRow> first_rows(lockstep::data::CsvReader& csv) {
  constexpr std::size_t kEnoughRows = 100;
  constexpr std::size_t kEnoughBytes = 16 << 20;
  std::vector<BufferedRow> rows;
  std::size_t bytes = 0;
  while (rows.size() < kEnoughRows && (rows.size() < 3 || bytes < kEnoughBytes) && csv.next()) {
    rows.push_back({csv.line(), {}});
    for (const std::string_view cell : csv.cells()) {
      rows.back().cells.emplace_back(trimmed(cell));
      bytes += sizeof(std::string) + cell.size();
    }
  }
  return rows;
}

/// The most common number of cells in a row. In a tie, the larger number wins.
std::size_t usual_length(const std::vector<BufferedRow>& rows) {
  std::map<std::size_t, int, std::greater<>> rows_by_length;
  for (const BufferedRow& row : rows) ++rows_by_length[row.cells.size()];
  return std::ranges::max_element(rows_by_length, {}, [](auto entry) { return entry.second; })
      ->first;
}

/// Whether `row` could be a title above a table of `width` columns. A title may have as many cells
/// as the table, because a spreadsheet pads it, or a line such as "Exported:,today", with empty
/// ones.
bool may_be_title(const BufferedRow& row, std::size_t width) {
  const bool is_comment = row.cells[0].starts_with("# ") && row.cells.size() != width;
  return is_comment || row.cells.size() < width || (row.used() <= 2 && 2 * row.used() <= width);
}

/// Decides whether the first of `rows` is a header, by comparing it with the others. A word above
/// a column of numbers suggests a header, and a word that recurs below suggests data. Returns
/// nothing if the evidence is unclear.
std::optional<bool> is_header(std::span<const BufferedRow> rows,
                              const std::set<std::string>& expected) {
  int words_over_numbers = 0;
  int numbers = 0;
  int numbers_in_order = 0;  // pandas names columns 0, 1, 2 and so on by default.
  bool has_recurring_word = false;
  const std::vector<std::string>& top = rows[0].cells;
  for (std::size_t column = 0; column < top.size(); ++column) {
    if (is_missing(top[column])) continue;
    if (is_quantity(top[column])) {
      numbers_in_order += top[column] == std::to_string(numbers++) ? 1 : 0;
      continue;
    }
    const std::string key = name_key(top[column]);
    int numbers_less_words = 0;
    bool recurs = false;
    for (const BufferedRow& row : rows.subspan(1)) {
      if (column >= row.cells.size() || is_missing(row.cells[column])) continue;
      numbers_less_words += is_quantity(row.cells[column]) ? 1 : -1;
      recurs = recurs || name_key(row.cells[column]) == key;
    }
    if (!recurs && expected.contains(key)) return true;
    words_over_numbers += numbers_less_words > 0 ? 1 : 0;
    has_recurring_word = has_recurring_word || recurs;
  }
  if (numbers == 0) return words_over_numbers > 0 || !has_recurring_word;
  if (words_over_numbers > numbers) return true;
  if (numbers >= 3 && numbers_in_order == numbers && rows.size() > 1 && !has_recurring_word) {
    return numbers >= 5 || words_over_numbers > 0 ? std::optional(true) : std::nullopt;
  }
  return words_over_numbers == 0 ? std::optional(false) : std::nullopt;
}

bool starts_like_a_total(const Row& row) {
  const auto first = std::ranges::find_if_not(row.cells, &std::string_view::empty);
  if (first->size() > 12) return false;
  const std::string key = name_key(*first);
  return key == "total" || key == "total:" || key == "totals" || key == "grand total";
}

}  // namespace

TableFile::TableFile(std::string path, const TableOptions& options,
                     const std::vector<std::string>& expected_names)
    : path_(std::move(path)) {
  if (!options.encoding.empty()) csv_options_.encoding = options.encoding;
  lockstep::data::CsvReader csv(path_, csv_options_);
  delimiter_ = csv.delimiter();
  const std::vector<BufferedRow> rows = first_rows(csv);
  const std::size_t length = rows.empty() ? 0 : usual_length(rows);
  std::size_t width = 0;
  for (const BufferedRow& row : rows) {
    if (row.cells.size() == length) width = std::max(width, row.used());
  }
  if (width == 0) refuse(path_, "is empty");

  std::set<std::string> expected;
  for (const std::string& name : expected_names) expected.insert(name_key(name));
  auto top = std::ranges::find_if_not(rows, [&](auto& row) { return may_be_title(row, width); });
  if (top == rows.end()) top = rows.begin();
  const std::optional<bool> header =
      options.header ? options.header : is_header({top, rows.end()}, expected);
  if (!header) {
    refuse(path_, "line ", top->line, " could be a header or data: ", listed(top->cells),
           "; say which with --header yes or --header no");
  }
  has_header_ = *header;
  if (has_header_) {
    width = std::max(width, top->used());
  } else {
    // Without a header, a short row could be data with empty cells. So a row counts as a title only
    // if it holds a single cell of text.
    top = std::find_if(rows.begin(), top, [&](const BufferedRow& row) {
      return row.used() > 1 || is_quantity(row.cells[0]) ||
             expected.contains(name_key(row.cells[0]));
    });
  }
  title_rows_ = top - rows.begin();
  is_padded_ = length > width;
  for (std::size_t column = 0; column < width; ++column) {
    const bool is_named = has_header_ && column < top->cells.size() && !top->cells[column].empty();
    names_.push_back(is_named ? top->cells[column] : concat(has_header_ ? "#" : "", column + 1));
    columns_by_key_.emplace(name_key(names_.back()), column);
  }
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
    if (names_[entry->second] != name) continue;
    if (found) return std::nullopt;
    found = entry->second;
  }
  return found;
}

void TableFile::for_each_row(const std::function<void(const Row&)>& visit) const {
  lockstep::data::CsvReader csv(path_, csv_options_);
  for (std::int64_t i = 0; i < title_rows_ + (has_header_ ? 1 : 0); ++i) csv.next();
  Row row;
  std::int64_t totals = 0;
  bool last_is_total = false;
  while (csv.next()) {
    row.cells.resize(csv.cells().size());
    std::ranges::transform(csv.cells(), row.cells.begin(), trimmed);
    if (std::ranges::all_of(row.cells, &std::string_view::empty)) continue;
    row.line = csv.line();
    while (row.cells.size() > names_.size() && row.cells.back().empty()) row.cells.pop_back();
    if (row.cells.size() != names_.size()) {
      refuse(path_, "line ", row.line, " has ", counted(std::ssize(row.cells), "cell"),
             ", but the table has ", counted(std::ssize(names_), "column"),
             row.cells.size() > names_.size()
                 ? "; a cell with " + in_quotes({&delimiter_, 1}) + " in it needs quotes"
                 : "");
    }
    last_is_total = starts_like_a_total(row);
    totals += last_is_total ? 1 : 0;
    visit(row);
  }
  if (last_is_total && totals == 1) {
    refuse(path_, "line ", row.line, " holds totals, not a sample; delete it");
  }
}

void TableFile::refuse_cell(std::int64_t line, std::size_t column, std::string_view cell,
                            const std::string& problem) const {
  refuse(path_, "line ", line, ", column ", excerpt(names_[column]), ": ", excerpt(cell), ' ',
         problem);
}

}  // namespace mlp
