#pragma once

// Builds HTML elements. The arguments are HTML, so callers must escape any text from the user.

#include "../text.hpp"

namespace common::report {

using Cells = std::vector<std::string>;

inline std::string element(const char* tag, const std::string& content) {
  return concat('<', tag, '>', content, "</", tag, '>');
}

inline std::string section(const std::string& title, const std::string& content) {
  return element("section", element("h2", title) + '\n' + content) + '\n';
}

inline std::string table(const Cells& heads, const std::vector<Cells>& rows) {
  const auto row_of = [](const char* tag, const Cells& cells) {
    std::string row;
    for (const std::string& cell : cells) row += element(tag, cell);
    return element("tr", row) + '\n';
  };
  std::string content = row_of("th", heads);
  for (const Cells& cells : rows) content += row_of("td", cells);
  return "<div class='scrolls'>" + element("table", content) + "</div>";
}

/// Makes the first letter a capital.
inline std::string capitalised(std::string text) {
  if (!text.empty() && text[0] >= 'a' && text[0] <= 'z') text[0] += 'A' - 'a';
  return text;
}

}  // namespace common::report
