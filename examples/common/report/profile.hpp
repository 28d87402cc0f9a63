#pragma once

// Computes the report's timing figures from the profiler's spans. docs/report.md defines them.

#include <optional>
#include <string_view>
#include <vector>

#include <lockstep/distributed/profiler.hpp>

namespace common::report {

using Span = lockstep::dist::TraceSpan;

// The recorder puts spans with these names into the trace as marks. A step starts at the previous
// mark of either kind, and ends at the next `kStepEnds`. That leaves evaluation out of every step.
constexpr std::string_view kEpochBegins = "epoch begins";
constexpr std::string_view kStepEnds = "step ends";

struct Interval {
  double start;
  double end;
};

/// What one rank did during one step.
struct RankStep {
  Interval time;
  std::vector<Span> spans = {};        ///< Its spans, except for the marks and the waits.
  std::vector<Interval> waiting = {};  ///< When it was blocked. Sorted and disjoint.
};

/// How many seconds of a step one rank spends on each activity, as medians over the measured steps.
struct RankTimes {
  double working;
  double waiting;
  double transferring;
};

/// The rank that works the longest, and so makes the others wait.
struct Straggler {
  int rank;
  double lead;  ///< How much longer it works than the median of the others. 0.1 means 10%.
  int steps;    ///< The number of steps in which it worked the longest.
};

struct Profile {
  int first_step = 0;  ///< The first measured step, counted from 0. Earlier steps are warm-up.
  int steps = 0;
  bool on_gpu = false;
  bool replays_graph = false;  ///< A replayed graph is one span, which hides the parts of a step.

  int typical_step = 0;  ///< The measured step of median length.
  double step_seconds = 0;
  std::vector<RankStep> timeline;  ///< The typical step, with one entry for each rank.

  // These are empty if a graph was replayed. The last two are also empty if there is only one rank.
  std::vector<RankTimes> ranks;
  std::optional<double> hidden_share;  ///< The share of transfer time that overlapped with work.
  std::optional<Straggler> slowest;
};

/// Whether `span` is the first phase of a collective, in which a rank waits for the others to start
/// the same collective.
inline bool is_rendezvous(const Span& span) { return span.name.starts_with("meet for "); }

/// Analyses the spans of all ranks, which must be sorted by their starts. Returns nothing if they
/// include no complete step.
std::optional<Profile> analyse(const std::vector<Span>& spans, int ranks);

}  // namespace common::report
