#pragma once

// From the profiler's spans to the page's figures, which docs/report.md defines.

#include <optional>
#include <string_view>
#include <vector>

#include <lockstep/distributed/profiler.hpp>

namespace mlp::report {

using Span = lockstep::dist::TraceSpan;

// A step lasts from the mark before it, of either kind, to its own end mark.
constexpr std::string_view kEpochBegins = "epoch begins";
constexpr std::string_view kStepEnds = "step ends";

struct Interval {
  double start;
  double end;
};

/// One rank's part in one step.
struct RankStep {
  Interval time;
  std::vector<Span> spans = {};        ///< All but the marks and the waiting.
  std::vector<Interval> waiting = {};  ///< When it could not compute. In order, and apart.
};

/// Seconds in a step: the medians over the measured steps.
struct RankTimes {
  double working;
  double waiting;
  double transferring;
};

struct Straggler {
  int rank;
  double lead;  ///< Its working time over the other ranks' median, less 1.
  int steps;    ///< In how many it worked the longest.
};

struct Profile {
  int first_step = 0;  ///< The first that was measured, counted from 0. Those before warmed up.
  int steps = 0;
  bool on_gpu = false;
  bool replays_graph = false;  ///< Then a step's inside cannot be seen.

  int typical_step = 0;
  double step_seconds = 0;
  std::vector<RankStep> timeline;  ///< The typical step, by rank.

  // Empty under a graph. The last two are also empty with one rank.
  std::vector<RankTimes> ranks;
  std::optional<double> hidden_share;
  std::optional<Straggler> slowest;
};

/// The stage of a collective in which it waits for the other ranks to make the call.
inline bool is_meeting(const Span& span) { return span.name.starts_with("meet for "); }

/// `spans` are in the order of their starts. Empty if they hold no whole step.
std::optional<Profile> analyse(const std::vector<Span>& spans, int ranks);

}  // namespace mlp::report
