#pragma once

// Generates tables, and reads them in the test's own process, which is quicker than training.

#include <functional>

#include "../../../../examples/mlp/table/inference.hpp"
#include "../tables.hpp"

namespace test {

/// A header and `count` rows, of which row `i` is `row(i)`.
inline Rows generated(const Strings& header, int count, const std::function<Strings(int)>& row) {
  Rows rows;
  if (!header.empty()) rows.push_back(header);
  for (int i = 0; i < count; ++i) rows.push_back(row(i));
  return rows;
}

/// A number with decimals that has nothing to do with the row's label.
inline std::string noise(int i) { return std::to_string(i * 37 % 101) + ".5"; }
/// The label of row `i`, of two classes.
inline std::string a_or_b(int i) { return i % 2 == 0 ? "a" : "b"; }

/// The table as a spreadsheet on Windows may save it.
inline std::string as_spreadsheet(const Rows& rows, char delimiter) {
  std::string text = "\ufeff";
  for (const Strings& row : rows) {
    for (const std::string& cell : row) text += '"' + cell + '"' + delimiter;
    text.back() = '\r';
    text += '\n';
  }
  return text + std::string(rows.back().size() - 1, delimiter) + "\r\n\r\n";
}

/// The split that the helpers below use.
inline mlp::Split fixed_split() { return {.seed = 0}; }

/// Returns the summary of the columns and the number of rows, or else the error without the path.
inline Text reading_of(const std::string& content, const mlp::TableOptions& options = {},
                       bool regression = false) {
  const TempFolder folder;
  try {
    const mlp::TableFile file(folder.write("t.csv", content), options, {options.label});
    const mlp::Inference found = mlp::infer_schema(file, options, regression, fixed_split());
    std::string text;
    for (const std::string& line : found.summary) text += line + '\n';
    return {text + std::to_string(found.survey.rows) + " rows"};
  } catch (const std::runtime_error& error) {
    const std::string message = error.what();
    return {"refused: " + message.substr(message.find("t.csv"))};
  }
}

/// The same for `rows`. It also checks that they read alike as a spreadsheet saves them.
inline Text reading_of(const Rows& rows, const mlp::TableOptions& options = {},
                       bool regression = false) {
  Text plain = reading_of(csv(rows), options, regression);
  CHECK(reading_of(as_spreadsheet(rows, ';'), options, regression) == plain.text);
  return plain;
}

}  // namespace test
