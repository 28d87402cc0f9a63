#include "page.hpp"

#include <algorithm>

#include "../score_summary.hpp"
#include "html.hpp"
#include "markup.hpp"
#include "score_section.hpp"
#include "style.hpp"
#include "timeline.hpp"

namespace common::report {
namespace {

constexpr std::size_t kMaxEpochRows = 200;
/// If the slowest rank works longer than the others by less than this, it is usually noise.
constexpr double kMinLead = 0.05;

// The next two functions take HTML, so their callers must escape any text from the user.

std::string tile(const std::string& name, const std::string& figure, const std::string& remark) {
  return concat("<div class='tile'>", name, element("b", figure), element("small", remark),
                "</div>\n");
}

std::string with_bar(const std::string& text, double value, double most) {
  return concat(text, "<i class='bar' style='width:", percent(most > 0 ? value / most : 0),
                "'></i>");
}

std::string notices(const RunSummary& run) {
  std::string html;
  const auto add = [&](const auto&... parts) {
    html += concat("<p class='notice'>", parts..., "</p>\n");
  };
  if (!run.slow_link.empty()) {
    add("<b>Made under a simulated slow link:</b> ", escaped(run.slow_link),
        ". The times are not those of this machine's own link.");
  }
  if (run.first_step > 0) {
    add("This run resumed after step ", run.first_step,
        ". Earlier epochs are shown only if <code>--metrics</code> kept them.");
  }
  if (run.was_stopped)
    add("A signal stopped this run after step ", run.first_step + run.steps, ".");
  if (run.steps == 0) add("This run took no steps, so there is nothing to time.");
  return html;
}

/// Shows the first score after the last epoch, or the test loss if the program has no scores.
std::string score_tile(const RunSummary& run) {
  const std::vector<Metric>& metrics = run.scoring.metrics;
  const std::string name = "Test " + (metrics.empty() ? "loss" : escaped(metrics[0].name));
  if (run.epochs.empty()) return tile(name, "–", "no epoch has ended");
  const EpochRecord& last = run.epochs.back();
  std::string remark =
      concat("after ", significant(last.epochs, 3), last.epochs == 1 ? " epoch" : " epochs");
  if (metrics.empty()) return tile(name, fixed(last.test.loss, 4), remark);
  if (metrics.back().use == Metric::Use::Baseline)
    remark +=
        "; the baseline gets " + format_score(last.test.scores.back(), metrics[0].is_fraction);
  return tile(name, format_score(last.test.scores.at(0), metrics[0].is_fraction), remark);
}

std::string timing_tiles(const Profile& profile) {
  const char* why_not = profile.replays_graph          ? "needs <code>--no-graph</code>"
                        : profile.timeline.size() == 1 ? "there is only one rank"
                                                       : "nothing was exchanged";
  std::string html = tile("Typical step", duration(profile.step_seconds),
                          "the median of " + counted(profile.steps, "step"));
  html += profile.hidden_share ? tile("Hidden by overlap", percent(*profile.hidden_share),
                                      "of the time in transfers")
                               : tile("Hidden by overlap", "–", why_not);
  if (!profile.slowest) return html + tile("Slowest rank", "–", why_not);
  const auto [rank, lead, steps] = *profile.slowest;
  return html + tile("Slowest rank", concat("rank ", rank),
                     lead < kMinLead
                         ? concat("by only ", percent(lead, 1), ": the ranks are even")
                         : concat("works ", percent(lead), " longer than the others; slowest in ",
                                  steps, " of ", counted(profile.steps, "step")));
}

std::string epoch_table(const RunSummary& run) {
  const std::vector<Metric>& metrics = run.scoring.metrics;
  std::vector<Cells> rows;
  for (const EpochRecord& epoch : subsampled(run.epochs, kMaxEpochRows)) {
    Cells cells{significant(epoch.epochs, 5), fixed(epoch.train_loss, 4),
                fixed(epoch.test.loss, 4)};
    if (!metrics.empty())
      cells.push_back(format_score(epoch.test.scores.at(0), metrics[0].is_fraction));
    cells.push_back(fixed(epoch.samples_per_second, 0));
    rows.push_back(cells);
  }
  if (rows.empty()) return "";
  Cells heads{"Epoch", "Training loss", "Test loss"};
  if (!metrics.empty()) heads.push_back(capitalised(escaped(metrics[0].name)));
  heads.emplace_back("Samples/s");
  return element("details", element("summary", "The numbers") + table(heads, rows));
}

std::string score_chart(const RunSummary& run) {
  const std::vector<Metric>& metrics = run.scoring.metrics;
  if (metrics.empty()) return "";
  std::vector<Curve> curves;
  for (std::size_t i = 0; i < metrics.size(); ++i) {
    if (metrics[i].use == Metric::Use::Summary) continue;
    const bool is_baseline = metrics[i].use == Metric::Use::Baseline;
    const char* style = is_baseline ? "baseline" : i == 0 ? "test" : "other";
    Curve curve{metrics.size() == 1 ? "test" : metrics[i].name, style, {}, !is_baseline};
    const double factor = metrics[i].is_fraction ? 100 : 1;
    for (const EpochRecord& epoch : run.epochs)
      curve.points.push_back({epoch.epochs, factor * epoch.test.scores.at(i)});
    curves.push_back(curve);
  }
  return draw_chart(run.scoring.chart_title, curves,
                    metrics[0].is_fraction ? Scale::Linear : Scale::LogIfWide);
}

std::string learning(const RunSummary& run) {
  const Curve batches{"rank 0's batches", "batch", run.batch_losses, false};
  Curve training{"training", "train", {}};
  Curve test{"test", "test", {}};
  for (const EpochRecord& epoch : run.epochs) {
    training.points.push_back({epoch.epochs, epoch.train_loss});
    test.points.push_back({epoch.epochs, epoch.test.loss});
  }
  const std::string charts =
      draw_chart("Loss", {batches, training, test}, Scale::LogIfWide) + score_chart(run);
  if (charts.empty()) return "";
  return section("Learning", "<div class='charts'>" + charts + "</div>" + epoch_table(run));
}

std::string typical_step(const RunSummary& run, const Profile& profile) {
  const std::int64_t first = run.first_step + 1;
  std::string caption = concat("Step ", first + profile.typical_step);
  if (const auto at = run.slow_link.find("slowed"); at != std::string::npos)
    caption += ", simulated link " + run.slow_link.substr(at);
  std::string text =
      concat("Of steps ", first + profile.first_step, " to ",
             first + profile.first_step + profile.steps - 1, ", this one has the median length. ");
  if (constexpr int kEnoughWarmUp = 4; profile.first_step < kEnoughWarmUp)
    text += "The run was so short that it may still have been warming up. ";
  if (profile.on_gpu) text += "The times are the GPUs' own. ";
  text +=
      profile.replays_graph
          ? "A replayed graph is one span: <code>--no-graph</code> shows the inside of a step."
          : "Each rank's upper lane is its program, and the lower is its communication. A "
            "transfer under computation is hidden; one under waiting costs time. In a rendezvous, "
            "a rank has made a call that the others have yet to make.";
  const auto has_span = [&](const char* name) {
    return std::ranges::any_of(profile.timeline[0].spans,
                               [&](const Span& span) { return span.name == name; });
  };
  if (profile.hidden_share && has_span("gradient bucket 0") && !has_span("gradient bucket 1"))
    text += " This model's gradients fit in one bucket, which cannot leave until all are computed.";
  return section("A typical step", draw_timeline(profile, caption) + element("p", text));
}

std::string time_by_rank(const Profile& profile) {
  if (profile.ranks.empty()) return "";
  double most = 0;
  for (const RankTimes& times : profile.ranks)
    most = std::max({most, times.working, times.waiting, times.transferring});
  const auto cell = [&](double seconds) { return with_bar(duration(seconds), seconds, most); };
  std::vector<Cells> rows;
  rows.reserve(profile.ranks.size());
  for (const auto& [working, waiting, transferring] : profile.ranks)
    rows.push_back({concat(rows.size()), cell(working), cell(waiting), cell(transferring)});
  return section("Time per rank",
                 table({"Rank", "Working", "Waiting", "Transferring"}, rows) +
                     element("p",
                             "Medians for one step. Working and waiting make up the step, and "
                             "transfers run beside either."));
}

std::string memory_by_rank(const RunSummary& run) {
  double most = 0;
  for (const Memory& memory : run.memory) most = std::max({most, memory.tensors, memory.process});
  const auto cell = [&](double bytes) {
    return bytes > 0 ? with_bar(size_in_bytes(bytes), bytes, most) : "–";
  };
  std::vector<Cells> rows;
  rows.reserve(run.memory.size());
  for (const auto& [tensors, process] : run.memory)
    rows.push_back({concat(rows.size()), cell(tensors), cell(process)});
  return section(
      "Memory per rank",
      table({"Rank", run.on_gpu ? "Tensors on its GPU" : "Tensors", "Process, in RAM"}, rows) +
          element("p",
                  "The most that each rank held at once. Pages that processes share count in "
                  "each of them."));
}

std::string facts(const RunSummary& run) {
  std::string list;
  for (const auto& [name, value] : run.facts)
    list += element("dt", escaped(name)) + element("dd", escaped(value)) + '\n';
  return section("The run", element("dl", list));
}

}  // namespace

std::string make_page(const RunSummary& run) {
  const std::string title = "Training on " + escaped(run.data);
  return concat(
      "<!doctype html>\n<html lang='en'>\n<head>\n<meta charset='utf-8'>\n"
      "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
      "<meta http-equiv='Content-Security-Policy' "
      "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
      element("title", title), element("style", kPageStyle), "\n</head>\n<body>\n",
      element("header", element("p", escaped(run.program)) + element("h1", title)), notices(run),
      "<div class='tiles'>\n", score_tile(run), run.profile ? timing_tiles(*run.profile) : "",
      "</div>\n", run.epochs.empty() ? "" : score_section(run.scoring, run.epochs.back().test),
      learning(run),
      run.profile ? typical_step(run, *run.profile) + time_by_rank(*run.profile) : "",
      memory_by_rank(run), facts(run), "</body>\n</html>\n");
}

}  // namespace common::report
