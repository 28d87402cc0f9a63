#pragma once

// Writes CSV that a spreadsheet opens safely.

#include <string>
#include <string_view>

namespace common {

/// Quotes `text` as a CSV cell, and puts an apostrophe before anything that a spreadsheet would run
/// as a formula. Some spreadsheets split lines at semicolons even inside quotes, so the text after
/// a semicolon is treated as the start of a cell too.
std::string text_cell(std::string_view text);

/// Writes the table to the file `path`, or to stdout if that is empty. Throws if that fails.
void write_csv(const std::string& path, std::string_view table);

}  // namespace common
