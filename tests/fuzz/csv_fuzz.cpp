// Any bytes must give rows or a lockstep::Error. The rows must come back unchanged after they are
// written as CSV and read again, which also shows that their cells are valid UTF-8.

#include <vector>

#include <lockstep/data/csv.hpp>

#include "harness.hpp"

namespace {

using Rows = std::vector<std::vector<std::string>>;

Rows read_rows(const std::string& path, const char* encoding) {
  Rows rows;
  std::int64_t line = 0;
  for (lockstep::data::CsvReader csv(path, {.encoding = encoding}); csv.next();) {
    fuzz::require(csv.line() > line && !csv.cells().empty(), "a row is empty or out of order");
    line = csv.line();
    rows.emplace_back(csv.cells().begin(), csv.cells().end());
  }
  return rows;
}

std::string written(const Rows& rows) {
  std::string text = "sep=,\n";
  for (const auto& row : rows) {
    for (const std::string& cell : row) {
      text += '"';
      for (const char letter : cell) text.append(letter == '"' ? 2 : 1, letter);
      text += "\",";
    }
    text.back() = '\n';
  }
  return text;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer requires this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  for (const char* encoding : {"utf-8", "utf-16", "windows-1252"}) {
    Rows rows;
    const auto read = [&](const std::string& path) { rows = read_rows(path, encoding); };
    if (!fuzz::accepts(bytes, size, read)) continue;
    const std::string text = written(rows);
    fuzz::require(read_rows(fuzz::file_with(text), "utf-8") == rows, "the rows have changed");
  }
  return 0;
}
