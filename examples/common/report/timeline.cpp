// Positions along the time axis are percentages, so that the bars stretch with the page while the
// text keeps its size.

#include "timeline.hpp"

#include <algorithm>

#include "../text.hpp"
#include "markup.hpp"

namespace common::report {
namespace {

// These colours are legible on both white and black, since the picture is also used outside the
// page.
constexpr const char* kStyle = R"(<style>
.timeline text { font: 12px system-ui, sans-serif; fill: var(--muted, #737d8a) }
.timeline .name { font-weight: 600 }
.timeline .label { fill: #fff; font-size: 11px; text-anchor: middle; pointer-events: none }
.timeline line { stroke: #808a96; stroke-opacity: .25 }
.timeline .data { fill: #8a63d2 } .timeline .forward { fill: #1b8a7d }
.timeline .backward, .timeline .graph { fill: #2f6fd0 } .timeline .optimizer { fill: #b5488f }
.timeline .transfer { fill: #c4610c } .timeline .rendezvous { fill: #e0a050; fill-opacity: .45 }
.timeline .waiting { fill: #808a96; fill-opacity: .3 }
.timeline .waiting + .label { fill: var(--muted, #737d8a) }
@media (max-width: 800px) {
  body .timeline .wide { display: none }
  body .timeline .wraps { transform: translate(-312px, 18px) }
}
</style>
)";

// These sizes are in pixels.
constexpr int kWidth = 820;
constexpr int kMinWideWidth = 720;
constexpr int kMinWidth = 290;
constexpr int kTop = 68;
constexpr int kNameHeight = 20;
constexpr int kProgramHeight = 24;
constexpr int kLinkHeight = 18;
constexpr int kGap = 3;
constexpr int kSecondKeyLeft = 312;
constexpr double kLetterWidth = 6.2;

/// One horizontal row of bars. Each rank has one for its computation and one for its communication.
struct Track {
  Axis time;
  int top;
  int height;

  /// Draws a bar with `name` as its tooltip. `label` is written on the bar if it fits.
  std::string bar(Interval when, const std::string& kind, const std::string& name,
                  const std::string& label) const {
    const double left = time.share(when.start);
    const double width = time.share(when.end) - left;
    // A transfer is kept however short it is, so that every collective of the step is there.
    if (width < 1e-4 && kind != "transfer") return "";
    std::string svg =
        concat("<rect class='", kind, "' x='", percent(left, 2), "' y='", top, "' width='",
               percent(width, 2), "' height='", height, "' rx='2'><title>", escaped(name), ": ",
               duration(when.end - when.start), "</title></rect>");
    const double needed = kLetterWidth * static_cast<double>(label.size() + 1);
    if (!label.empty() && width * kMinWideWidth > needed) {
      svg += concat("<text class='label", width * kMinWidth > needed ? "" : " wide", "' x='",
                    percent(left + width / 2, 2), "' y='", top + height / 2 + 4, "'>",
                    escaped(label), "</text>");
    }
    return svg + '\n';
  }
};

/// The CSS class of the span's bar.
std::string kind_of(const Span& span) {
  if (span.is_communication) return is_rendezvous(span) ? "rendezvous" : "transfer";
  for (const char* kind : {"data", "forward", "backward", "optimizer"}) {
    if (span.name == kind) return kind;
  }
  return "graph";
}

/// Returns the parts of the interval `rest` during which the rank was not waiting.
std::vector<Interval> working_parts(Interval rest, const std::vector<Interval>& waiting) {
  std::vector<Interval> parts;
  for (const Interval& wait : waiting) {
    if (wait.end <= rest.start || wait.start >= rest.end) continue;
    if (wait.start > rest.start) parts.push_back({rest.start, wait.start});
    rest.start = wait.end;
  }
  if (rest.start < rest.end) parts.push_back(rest);
  return parts;
}

std::string draw_rank(const RankStep& step, const Axis& time, int top) {
  const Track program{time, top, kProgramHeight};
  const Track link{time, top + kProgramHeight + kGap, kLinkHeight};
  std::string svg;
  for (const Span& span : step.spans) {
    const Interval when{span.start, span.start + span.duration};
    if (span.is_communication) {
      const std::string label = span.name.starts_with("gradient ")
                                    ? span.name.substr(span.name.find(' ') + 1)
                                    : span.name;
      svg += link.bar(when, kind_of(span), span.name, is_rendezvous(span) ? "" : label);
      continue;
    }
    for (const Interval& part : working_parts(when, step.waiting))
      svg += program.bar(part, kind_of(span), span.name, span.name);
  }
  for (const Interval& wait : step.waiting)
    svg += program.bar(wait, "waiting", "waiting", "waiting");
  return svg;
}

std::string draw_key(const std::vector<std::string>& kinds, int x) {
  std::string svg;
  for (const std::string& kind : kinds) {
    svg += concat("<rect class='", kind, "' x='", x, "' y='26' width='11' height='11' rx='2'/>",
                  "<text x='", x + 15, "' y='36'>", kind, "</text>\n");
    x += 22 + 8 * static_cast<int>(kind.size());
  }
  return svg;
}

std::string draw_ticks(const Axis& time, int bottom) {
  const Axis elapsed{0, time.high - time.low};
  std::string svg;
  for (const double tick : elapsed.ticks()) {
    const double share = elapsed.share(tick);
    const std::string x = percent(share, 2);
    const char* anchor = tick == 0 ? "start" : share > 0.97 ? "end" : "middle";
    svg += concat("<line x1='", x, "' x2='", x, "' y1='", kTop + kNameHeight - 4, "' y2='", bottom,
                  "'/><text x='", x, "' y='", bottom + 15, "' text-anchor='", anchor, "'>",
                  duration(tick), "</text>\n");
  }
  return svg;
}

}  // namespace

std::string draw_timeline(const Profile& profile, const std::string& caption) {
  const std::vector<RankStep>& ranks = profile.timeline;
  Axis time{ranks[0].time.start, ranks[0].time.start + 1e-6};
  for (const RankStep& step : ranks)
    time = {std::min(time.low, step.time.start), std::max(time.high, step.time.end)};
  const int pitch = kNameHeight + kProgramHeight + kGap + kLinkHeight + kGap;
  const int bottom = kTop + pitch * static_cast<int>(ranks.size()) + kGap;

  std::string svg = concat("<svg class='timeline' xmlns='http://www.w3.org/2000/svg' width='",
                           kWidth, "' height='", bottom + 20,
                           "' role='img' aria-label='What each rank did during one step'>\n",
                           kStyle, "<text class='name' y='13'>", escaped(caption), "</text>\n");
  svg +=
      profile.replays_graph
          ? draw_key({"data", "graph", "waiting"}, 0)
          : concat(draw_key({"data", "forward", "backward", "optimizer"}, 0), "<g class='wraps'>",
                   draw_key({"waiting", "transfer", "rendezvous"}, kSecondKeyLeft), "</g>\n");
  svg += draw_ticks(time, bottom);
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const int top = kTop + rank * pitch + kNameHeight;
    svg += concat("<text class='name' x='4' y='", top - 5, "'>rank ", rank, "</text>\n",
                  draw_rank(ranks[rank], time, top));
  }
  return svg + "</svg>\n";
}

}  // namespace common::report
