#include "summary.hpp"

#include <algorithm>
#include <iomanip>

#include "text.hpp"

namespace mlp {
namespace {

/// Shortens the summary of a wide table. It keeps the first lines, the label's line, and the lines
/// that describe anything but a plain number.
void shorten(std::vector<std::string>& summary, std::size_t label) {
  constexpr std::size_t kMaxLines = 40;
  std::vector<std::string> kept;
  for (std::size_t i = 0; i < summary.size(); ++i) {
    const bool is_plain = summary[i].find("  number, ") != std::string::npos &&
                          summary[i].find(';') == std::string::npos;
    if (summary.size() <= kMaxLines || i < 5 || i == label ||
        (!is_plain && kept.size() < kMaxLines)) {
      kept.push_back(summary[i]);
    }
  }
  if (kept.size() < summary.size()) {
    kept.push_back("and " + counted(std::ssize(summary) - std::ssize(kept), "more column"));
  }
  summary = std::move(kept);
}

}  // namespace

std::vector<std::string> summarise_columns(const std::vector<std::string>& names,
                                           const std::vector<std::string>& readings,
                                           std::size_t label) {
  std::size_t name_width = 0;
  for (const std::string& name : names) {
    name_width = std::max(name_width, excerpt(name).size());
  }
  std::vector<std::string> summary;
  summary.reserve(readings.size());
  for (std::size_t i = 0; i < readings.size(); ++i) {
    summary.push_back(concat(std::left, std::setw(static_cast<int>(name_width)), excerpt(names[i]),
                             "  ", readings[i]));
  }
  shorten(summary, label);
  return summary;
}

}  // namespace mlp
