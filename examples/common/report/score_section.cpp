#include "score_section.hpp"

#include "../score_summary.hpp"
#include "html.hpp"
#include "markup.hpp"
#include "predictions.hpp"

namespace common::report {
namespace {

constexpr std::size_t kMaxDrawnClasses = 30;

std::string baseline_table(const Scoring& scoring, const Evaluation& test) {
  std::vector<Cells> rows;
  for (std::size_t i = 0; i < test.details.baselines.size(); ++i) {
    const Metric& metric = scoring.metrics.at(i);
    rows.push_back({capitalised(escaped(metric.name)),
                    format_score(test.scores.at(i), metric.is_fraction),
                    format_score(test.details.baselines[i], metric.is_fraction)});
  }
  return table({"Score", "Model", "Baseline"}, rows) +
         element("p", concat("Over ", counted(test.samples, "test sample"), ". ",
                             capitalised(escaped(scoring.baseline)), '.'));
}

std::string class_table(const Scoring& scoring, const std::vector<ClassCounts>& classes,
                        const std::vector<std::size_t>& shown) {
  if (shown.empty()) return "";
  std::vector<Cells> rows;
  rows.reserve(shown.size());
  for (const std::size_t i : shown) {
    rows.push_back({escaped(excerpt(scoring.classes.at(i))), concat(classes[i].rows),
                    format_score(classes[i].recall(), true),
                    format_score(classes[i].precision(), true)});
  }
  const std::size_t all = classes_to_show(classes, classes.size()).size();
  return table({"Class", "Rows", "Recall", "Precision"}, rows) +
         (all > shown.size()
              ? element("p", concat("These have the lowest recall of ", all, " classes."))
              : "");
}

}  // namespace

std::string score_section(const Scoring& scoring, const Evaluation& test) {
  const ScoreDetails& details = test.details;
  if (details.baselines.empty()) return "";
  const std::vector<std::size_t> shown = classes_to_show(details.classes, kMaxDrawnClasses);
  const std::string tables =
      baseline_table(scoring, test) + class_table(scoring, details.classes, shown);
  return section("Scores", concat("<div class='scores'>", element("div", tables),
                                  draw_confusion(scoring.classes, details, shown),
                                  draw_predictions(details.predictions), "</div>"));
}

}  // namespace common::report
