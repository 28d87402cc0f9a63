#include "spreadsheet.hpp"

#include <algorithm>

#include "file_checks.hpp"
#include "text.hpp"

namespace common {

std::string text_cell(std::string_view text) {
  std::string cell;
  bool at_start = true;
  for (const char letter : printable(text)) {
    if (at_start && std::string_view("=+-@").find(letter) != std::string_view::npos) cell += '\'';
    cell.append(letter == '"' ? 2 : 1, letter);
    at_start = letter == ';' || (at_start && (letter == ' ' || letter == '"'));
  }
  return cell.find_first_of(",;\"") == std::string::npos ? cell : '"' + cell + '"';
}

void write_csv(const std::string& path, std::string_view table) {
  // Without a byte-order mark, Excel would read the UTF-8 text as Windows-1252.
  const auto is_not_ascii = [](unsigned char letter) { return letter >= 0x80; };
  const bool needs_mark = !path.empty() && std::ranges::any_of(table, is_not_ascii);
  write_output(path, needs_mark ? "\ufeff" + std::string(table) : table);
}

}  // namespace common
