#include "score_summary.hpp"

#include <algorithm>
#include <cmath>

#include "report/markup.hpp"
#include "text.hpp"

namespace common {
namespace {

constexpr std::size_t kMaxClassLines = 12;

/// Adds the spaces that make `text` take `width` characters.
std::string padded_to(const std::string& text, std::size_t width) {
  std::size_t characters = 0;
  for (std::string_view rest = text; !rest.empty(); ++characters)
    rest.remove_prefix(first_character(rest).length);
  return text + std::string(width - std::min(width, characters), ' ');
}

void add_class_lines(const Scoring& scoring, const std::vector<ClassCounts>& classes,
                     std::vector<std::string>& lines) {
  const std::vector<std::size_t> shown = classes_to_show(classes, kMaxClassLines);
  std::size_t width = 0;
  for (const std::size_t i : shown) width = std::max(width, excerpt(scoring.classes.at(i)).size());
  for (const std::size_t i : shown) {
    lines.push_back(concat(i == shown.front() ? "class  " : "       ",
                           padded_to(excerpt(scoring.classes.at(i)), width), "  recall ",
                           padded_to(format_score(classes[i].recall(), true), 7), "  precision ",
                           padded_to(format_score(classes[i].precision(), true), 7), "  ",
                           counted(classes[i].rows, "row")));
  }
  const std::size_t all = classes_to_show(classes, classes.size()).size();
  if (all > shown.size())
    lines.push_back(concat("       these have the lowest recall of ", all, " classes"));
}

}  // namespace

std::string format_score(double value, bool is_fraction) {
  if (std::isnan(value)) return "n/a";
  return is_fraction ? report::percent(value, 2) : report::significant(value, 5);
}

std::vector<std::size_t> classes_to_show(const std::vector<ClassCounts>& classes,
                                         std::size_t most) {
  std::vector<std::size_t> shown;
  for (std::size_t i = 0; i < classes.size(); ++i) {
    if (classes[i].rows > 0 || classes[i].predicted > 0) shown.push_back(i);
  }
  if (shown.size() <= most) return shown;
  // A class without rows has no recall, and comes last.
  std::ranges::stable_sort(
      shown, {}, [&](std::size_t i) { return classes[i].rows > 0 ? classes[i].recall() : 2; });
  shown.resize(most);
  std::ranges::sort(shown);
  return shown;
}

std::string describe_scores(const Scoring& scoring, const Evaluation& test) {
  std::string text = "test loss " + report::fixed(test.loss, 4);
  for (std::size_t i = 0; i < scoring.metrics.size(); ++i) {
    const Metric& metric = scoring.metrics[i];
    if (metric.use != Metric::Use::EachEpoch) continue;
    text += concat("  ", metric.name, ' ', format_score(test.scores.at(i), metric.is_fraction));
    if (i == 0 && !test.details.baselines.empty())
      text += " (baseline " + format_score(test.details.baselines[0], metric.is_fraction) + ')';
  }
  return text;
}

std::vector<std::string> summarise_scores(const Scoring& scoring, const Evaluation& test) {
  const std::vector<double>& baselines = test.details.baselines;
  std::vector<std::string> lines;
  if (baselines.empty()) return lines;
  const auto score = [&](std::size_t i) {
    const Metric& metric = scoring.metrics.at(i);
    return metric.name + ' ' + format_score(test.scores.at(i), metric.is_fraction);
  };
  std::size_t width = 0;
  for (std::size_t i = 0; i < baselines.size(); ++i) width = std::max(width, score(i).size());
  for (std::size_t i = 0; i < baselines.size(); ++i) {
    lines.push_back(concat(i == 0 ? "score  " : "       ", padded_to(score(i), width),
                           "  baseline ",
                           format_score(baselines[i], scoring.metrics[i].is_fraction)));
  }
  lines.push_back("       " + scoring.baseline);
  add_class_lines(scoring, test.details.classes, lines);
  return lines;
}

}  // namespace common
