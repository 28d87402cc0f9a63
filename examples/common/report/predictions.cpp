#include "predictions.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "../text.hpp"
#include "markup.hpp"

namespace common::report {
namespace {

constexpr int kCellHeight = 30;
constexpr int kLabelLetterWidth = 7;
constexpr std::size_t kMaxLabelLetters = 16;

/// A class's name, cut to fit beside the matrix.
struct MatrixLabel {
  explicit MatrixLabel(std::string_view name) {
    std::size_t bytes = 0;
    for (std::size_t letters = 0; bytes < name.size() && letters < kMaxLabelLetters; ++letters) {
      const Character next = first_character(name.substr(bytes));
      bytes += next.length;
      // Characters of three bytes or more, such as Chinese ones, are about twice as wide.
      width += next.length < 3 ? kLabelLetterWidth : 2 * kLabelLetterWidth;
    }
    html = escaped(name.substr(0, bytes)) + (bytes < name.size() ? "…" : "");
    width += 2 * kLabelLetterWidth;
  }

  std::string html;
  int width = 0;
};

/// The counts of the `shown` classes, with a last column for the predictions of all others.
std::vector<std::vector<std::int64_t>> dense_confusion(const std::vector<ConfusionCell>& cells,
                                                       const std::vector<std::size_t>& shown) {
  std::map<std::size_t, std::size_t> places;
  for (std::size_t i = 0; i < shown.size(); ++i) places[shown[i]] = i;
  std::vector counts(shown.size(), std::vector<std::int64_t>(shown.size() + 1));
  for (const auto& [actual, predicted, rows] : cells) {
    if (!places.contains(actual)) continue;
    counts[places[actual]][places.contains(predicted) ? places[predicted] : shown.size()] += rows;
  }
  return counts;
}

}  // namespace

std::string draw_confusion(const std::vector<std::string>& names, const ScoreDetails& details,
                           const std::vector<std::size_t>& shown) {
  const auto counts = dense_confusion(details.confusion, shown);
  std::vector<MatrixLabel> labels;
  labels.reserve(shown.size() + 1);
  std::int64_t most = 0;
  for (const std::size_t i : shown) {
    labels.emplace_back(names.at(i));
    most = std::max(most, details.classes.at(i).rows);
  }
  if (std::ranges::any_of(counts, [](const auto& row) { return row.back() > 0; }))
    labels.emplace_back("(others)");
  if (labels.empty()) return "";

  const int columns = static_cast<int>(labels.size());
  const int label_width = std::ranges::max(labels, {}, &MatrixLabel::width).width;
  const int digits = static_cast<int>(std::to_string(most).size());
  const int cell_width =
      std::max({34, kLabelLetterWidth * (digits + 2), std::min(80, 300 / columns)});
  const bool turns_labels = label_width > cell_width;
  const int left = 22 + label_width;
  const int top = 22 + (turns_labels ? label_width : 20);
  const int width = left + columns * cell_width;
  const int height = top + static_cast<int>(shown.size()) * kCellHeight;

  std::string svg =
      concat("<text class='axis' x='", (left + width) / 2, "' y='12'>predicted</text>",
             "<text class='axis' transform='translate(12 ", (top + height) / 2,
             ") rotate(-90)'>true</text>\n");
  for (int column = 0; column < columns; ++column) {
    const int middle = left + column * cell_width + cell_width / 2;
    svg += concat("<text transform='translate(", turns_labels ? middle + 4 : middle, ' ', top - 7,
                  turns_labels ? ") rotate(-90)' class='start'>" : ")'>", labels[column].html,
                  "</text>\n");
  }
  for (int row = 0; row < std::ssize(shown); ++row) {
    const int y = top + row * kCellHeight;
    const auto rows =
        static_cast<double>(std::max<std::int64_t>(details.classes[shown[row]].rows, 1));
    svg += concat("<text class='end' x='", left - 7, "' y='", y + 19, "'>", labels[row].html,
                  "</text>\n");
    for (int column = 0; column < columns; ++column) {
      const std::int64_t count = counts[row][column];
      const int x = left + column * cell_width;
      const double shade = count > 0 ? 0.1 + 0.5 * static_cast<double>(count) / rows : 0;
      svg += concat("<rect class='", row == column ? "right" : "wrong", "' x='", x, "' y='", y,
                    "' width='", cell_width, "' height='", kCellHeight, "' fill-opacity='",
                    fixed(shade, 2), "'/>");
      if (count > 0)
        svg += concat("<text x='", x + cell_width / 2, "' y='", y + 19, "'>", count, "</text>");
    }
    svg += '\n';
  }
  return concat("<figure><figcaption><h3>Confusion matrix</h3></figcaption>\n<div class='scrolls'>",
                "<svg class='confusion' role='img' aria-label='Confusion matrix' width='",
                width + 1, "' height='", height + 1, "'>\n", svg, "</svg></div></figure>\n");
}

std::string draw_predictions(std::vector<Prediction> predictions) {
  std::erase_if(predictions, [](const Prediction& point) {
    return !std::isfinite(point.actual) || !std::isfinite(point.predicted);
  });
  if (predictions.empty()) return "";
  double least = predictions[0].actual;
  double most = least;
  for (const auto& [actual, predicted] : predictions) {
    least = std::min({least, actual, predicted});
    most = std::max({most, actual, predicted});
  }
  // Both axes are the same, so a right prediction lies on the diagonal.
  const Axis axis = Axis::around(least, most);
  std::string svg;
  for (const double tick : axis.ticks()) {
    const std::string y = percent(1 - axis.share(tick), 2);
    svg += concat("<line x2='100%' y1='", y, "' y2='", y, "'/><text x='-8' y='", y,
                  "' dy='4' text-anchor='end'>", significant(tick, 5), "</text><text x='",
                  percent(axis.share(tick), 2), "' y='100%' dy='18' text-anchor='middle'>",
                  significant(tick, 5), "</text>\n");
  }
  svg += "<text x='50%' y='100%' dy='36' text-anchor='middle'>true</text>\n";
  svg += "<line class='diagonal' y1='100%' x2='100%'/>\n<g class='train'>";
  for (const auto& [actual, predicted] : predictions) {
    svg += concat("<circle cx='", percent(axis.share(actual), 1), "' cy='",
                  percent(1 - axis.share(predicted), 1), "' r='2.5'/>");
  }
  return concat("<figure><figcaption><h3>Predicted against true</h3></figcaption>\n",
                "<div class='plot scatter'><svg role='img' aria-label='Predicted against true'>\n",
                svg, "</g></svg></div></figure>\n");
}

}  // namespace common::report
