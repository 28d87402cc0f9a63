#include "layout.hpp"

#include <algorithm>
#include <cmath>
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

/// Whether the row has three numbers or more, and they rise or fall in equal steps, as years do.
bool counts_in_steps(const BufferedRow& row) {
  std::vector<double> numbers;
  for (const std::string& cell : row.cells) {
    if (const auto number = read_number_either_way(cell)) numbers.push_back(*number);
  }
  if (numbers.size() < 3) return false;
  const double step = numbers[1] - numbers[0];
  const auto is_uneven = [&](double a, double b) {
    return !(std::abs(b - a - step) < 1e-6 * std::abs(step));
  };
  return std::ranges::adjacent_find(numbers, is_uneven) == numbers.end();
}

/// Whether most numbers of the first row lie further from the rows below than those spread.
bool stands_apart(std::span<const BufferedRow> rows) {
  constexpr std::size_t kEnoughRows = 10;
  if (rows.size() <= kEnoughRows) return false;
  int far = 0;
  int near = 0;
  for (std::size_t column = 0; column < rows[0].cells.size(); ++column) {
    const std::optional<double> top = read_number_either_way(rows[0].cells[column]);
    if (!top) continue;
    double least = HUGE_VAL;
    double most = -HUGE_VAL;
    for (const BufferedRow& row : rows.subspan(1)) {
      const auto value =
          column < row.cells.size() ? read_number_either_way(row.cells[column]) : std::nullopt;
      if (!value) continue;
      least = std::min(least, *value);
      most = std::max(most, *value);
    }
    if (least < most) ++(*top < 2 * least - most || *top > 2 * most - least ? far : near);
  }
  return far >= 2 && far > near;
}

/// Compares the first of some rows with the others, to tell whether it is a header.
class HeaderJudge {
 public:
  HeaderJudge(const MissingWords& missing, const std::vector<std::string>& expected_names,
              std::optional<bool> in_training)
      : missing_(missing), in_training_(in_training) {
    for (const std::string& name : expected_names) expected_.insert(name_key(name));
  }

  bool is_expected(const std::string& cell) const { return expected_.contains(name_key(cell)); }

  /// A word above a column of numbers suggests a header, and a word that recurs below suggests
  /// data. The training file settles a doubt. Returns nothing if the doubt remains.
  std::optional<bool> is_header(std::span<const BufferedRow> rows) const {
    int words_over_numbers = 0;
    int numbers = 0;
    int numbers_in_order = 0;  // pandas names columns 0, 1, 2 and so on by default.
    int expected_numbers = 0;
    bool has_recurring_word = false;
    const std::vector<std::string>& top = rows[0].cells;
    for (std::size_t column = 0; column < top.size(); ++column) {
      if (is_blank(top[column])) continue;
      if (is_quantity(top[column])) {
        numbers_in_order += top[column] == std::to_string(numbers++) ? 1 : 0;
        expected_numbers += is_expected(top[column]) ? 1 : 0;
        continue;
      }
      const std::string key = name_key(top[column]);
      int numbers_less_words = 0;
      bool recurs = false;
      for (const BufferedRow& row : rows.subspan(1)) {
        if (column >= row.cells.size() || is_blank(row.cells[column])) continue;
        numbers_less_words += is_quantity(row.cells[column]) ? 1 : -1;
        recurs = recurs || name_key(row.cells[column]) == key;
      }
      if (!recurs && expected_.contains(key)) return true;
      words_over_numbers += numbers_less_words > 0 ? 1 : 0;
      has_recurring_word = has_recurring_word || recurs;
    }
    if (words_over_numbers > numbers) return true;
    if (numbers == 0) return !has_recurring_word && in_training_.value_or(true);
    if (in_training_ == true && expected_numbers == numbers && !has_recurring_word) return true;
    if (numbers >= 3 && numbers_in_order == numbers && rows.size() > 1 && !has_recurring_word) {
      return numbers >= 5 || words_over_numbers > 0 ? std::optional(true) : in_training_;
    }
    if (words_over_numbers > 0) return in_training_;
    if (in_training_.has_value() || has_recurring_word || rows.size() == 1) return false;
    const bool may_be_names =
        (counts_in_steps(rows[0]) && !counts_in_steps(rows[1])) || stands_apart(rows);
    return may_be_names ? std::nullopt : std::optional(false);
  }

  /// Whether the first of `rows` is a header as R writes it, with no cell above the row names.
  bool is_header_of_r(std::span<const BufferedRow> rows, std::size_t width) const {
    if (width < 3 || rows.size() < 2 || rows[0].used() != width - 1) return false;
    // A spreadsheet pads such a header. Then only R's default row names, 1, 2, 3, are evidence.
    const bool is_padded = rows[0].cells.size() >= width;
    std::set<std::string_view> row_names;
    for (const BufferedRow& row : rows.subspan(1)) {
      const std::string& name = row.cells[0];
      const bool is_measurement =
          leading_digits(name) < name.size() && read_number_either_way(name);
      if (is_measurement || !row_names.insert(name).second) return false;
      if (is_padded && name != std::to_string(row_names.size())) return false;
    }
    std::vector<BufferedRow> shifted(rows.begin(), rows.end());
    shifted[0].cells.insert(shifted[0].cells.begin(), "");
    shifted[0].cells.resize(width);
    return is_header(shifted) == true && is_header(rows.subspan(1)) != true;
  }

  /// Whether the column has a word in `rows`, other than one that may mean "missing".
  bool has_words(std::span<const BufferedRow> rows, std::size_t column) const {
    return std::ranges::any_of(rows, [&](const BufferedRow& row) {
      if (column >= row.cells.size()) return false;
      const std::string& cell = row.cells[column];
      return !is_blank(cell) && !is_quantity(cell) && !read_time(cell) && !read_month(cell);
    });
  }

 private:
  bool is_blank(const std::string& cell) const {
    return cell.empty() || is_none(cell) || missing_.contains(cell);
  }

  const MissingWords& missing_;
  std::optional<bool> in_training_;
  std::set<std::string> expected_;
};

}  // namespace

Layout find_layout(const std::string& path, lockstep::data::CsvReader& csv,
                   const MissingWords& missing, const HeaderClues& clues) {
  const std::vector<BufferedRow> rows = first_rows(csv);
  const std::size_t length = rows.empty() ? 0 : usual_length(rows);
  std::size_t width = 0;
  for (const BufferedRow& row : rows) {
    if (row.cells.size() == length) width = std::max(width, row.used());
  }
  if (width == 0) refuse(path, "is empty");

  const HeaderJudge judge(missing, clues.expected_names, clues.in_training);
  auto top = std::ranges::find_if_not(rows, [&](auto& row) { return may_be_title(row, width); });
  if (top == rows.end()) top = rows.begin();
  Layout layout;
  const auto first = top == rows.begin() || (top - 1)->used() != width - 1 ? top : top - 1;
  layout.has_row_names = clues.flag != false && judge.is_header_of_r({first, rows.end()}, width);
  if (layout.has_row_names) top = first;
  std::optional<bool> header = layout.has_row_names ? true : clues.flag;
  if (!header) header = judge.is_header({top, rows.end()});
  if (!header) {
    refuse(path, "line ", top->line, " could be a header or data: ", listed(top->cells),
           "; say which with --header yes or --header no");
  }
  layout.has_header = *header;
  std::vector<std::string> names;
  if (layout.has_header) {
    names = top->cells;
    if (layout.has_row_names) names.insert(names.begin(), "");
    width = std::max(width, top->used());
  } else {
    // Without a header, a short row could be data with empty cells. So a row counts as a title only
    // if it holds a single cell of text.
    top = std::find_if(rows.begin(), top, [&](const BufferedRow& row) {
      return row.used() > 1 || is_quantity(row.cells[0]) || judge.is_expected(row.cells[0]);
    });
  }
  layout.title_rows = top - rows.begin();
  layout.is_padded = length > width;
  names.resize(width);
  const std::span<const BufferedRow> data(top + (layout.has_header ? 1 : 0), rows.end());
  for (std::size_t column = 0; column < width; ++column) {
    if (names[column].empty()) names[column] = concat(layout.has_header ? "#" : "", column + 1);
    layout.has_words.push_back(judge.has_words(data, column));
  }
  layout.names = std::move(names);
  return layout;
}

}  // namespace mlp
