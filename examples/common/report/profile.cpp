#include "profile.hpp"

#include <algorithm>
#include <numeric>

namespace common::report {
namespace {

using Intervals = std::vector<Interval>;
using Step = std::vector<RankStep>;

Interval interval_of(const Span& span) { return {span.start, span.start + span.duration}; }

/// Sorts the intervals, and merges those that overlap.
Intervals merged(Intervals intervals) {
  std::ranges::sort(intervals, {}, &Interval::start);
  Intervals disjoint;
  for (const Interval& next : intervals) {
    if (disjoint.empty() || next.start > disjoint.back().end) disjoint.push_back(next);
    disjoint.back().end = std::max(disjoint.back().end, next.end);
  }
  return disjoint;
}

/// The time that both lists cover. The intervals within each list must be disjoint.
double overlap_seconds(const Intervals& some, const Intervals& others) {
  double seconds = 0;
  for (const Interval& a : some) {
    for (const Interval& b : others)
      seconds += std::max(0.0, std::min(a.end, b.end) - std::max(a.start, b.start));
  }
  return seconds;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Divides one rank's spans into steps, at the marks.
std::vector<RankStep> steps_of(int rank, bool on_gpu, const std::vector<Span>& spans) {
  std::vector<RankStep> steps;
  std::optional<RankStep> open;
  for (const Span& span : spans) {
    if (span.rank != rank || span.on_gpu != on_gpu) continue;
    if (span.name == kStepEnds && open) {
      open->time.end = span.start;
      open->waiting = merged(open->waiting);
      steps.push_back(*open);
    }
    if (span.name == kStepEnds || span.name == kEpochBegins) {
      open = RankStep{{span.start, span.start}};
    } else if (open && span.name == "waiting") {
      open->waiting.push_back(interval_of(span));
    } else if (open) {
      open->spans.push_back(span);
    }
  }
  return steps;
}

Intervals transfers_of(const RankStep& step) {
  Intervals transfers;
  for (const Span& span : step.spans) {
    if (span.is_communication && !is_rendezvous(span)) transfers.push_back(interval_of(span));
  }
  return merged(transfers);
}

double step_length(const RankStep& step) { return step.time.end - step.time.start; }
double waiting(const RankStep& step) { return overlap_seconds(step.waiting, {step.time}); }
double working(const RankStep& step) { return step_length(step) - waiting(step); }
double transferring(const RankStep& step) {
  return overlap_seconds(transfers_of(step), {step.time});
}

double longest(const Step& step) { return step_length(std::ranges::max(step, {}, step_length)); }

RankTimes times_of(int rank, const std::vector<Step>& steps) {
  const auto median_of = [&](double (*measure)(const RankStep&)) {
    std::vector<double> seconds;
    seconds.reserve(steps.size());
    for (const Step& step : steps) seconds.push_back(measure(step[rank]));
    return median(seconds);
  };
  return {median_of(working), median_of(waiting), median_of(transferring)};
}

std::optional<double> hidden_share(const std::vector<Step>& steps) {
  double all = 0;
  double exposed = 0;
  for (const Step& step : steps) {
    for (const RankStep& part : step) {
      all += transferring(part);
      exposed += overlap_seconds(transfers_of(part), part.waiting);
    }
  }
  if (all <= 0) return std::nullopt;
  return std::max(0.0, 1 - exposed / all);
}

/// Finds the slowest rank by its working time. The length of a step would not show it, because the
/// ranks wait for each other and so all take equally long.
Straggler slowest(const std::vector<RankTimes>& ranks, const std::vector<Step>& steps) {
  const auto rank = std::ranges::max_element(ranks, {}, &RankTimes::working) - ranks.begin();
  std::vector<double> others;
  for (int r = 0; r < std::ssize(ranks); ++r) {
    if (r != rank) others.push_back(ranks[r].working);
  }
  const double usual = median(others);
  const auto count = std::ranges::count_if(steps, [&](const Step& step) {
    return std::ranges::max_element(step, {}, working) - step.begin() == rank;
  });
  return {static_cast<int>(rank), usual > 0 ? ranks[rank].working / usual - 1 : 0,
          static_cast<int>(count)};
}

}  // namespace

std::optional<Profile> analyse(const std::vector<Span>& spans, int ranks) {
  Profile profile;
  profile.on_gpu = std::ranges::any_of(spans, &Span::on_gpu);
  std::vector<std::vector<RankStep>> by_rank(ranks);
  for (int rank = 0; rank < ranks; ++rank) by_rank[rank] = steps_of(rank, profile.on_gpu, spans);
  const auto count =
      static_cast<int>(std::ranges::min_element(by_rank, {}, &std::vector<RankStep>::size)->size());
  if (count == 0) return std::nullopt;

  // Skip the first third of the steps, which allocate memory, fill caches and capture graphs.
  profile.first_step = (count + 1) / 3;
  profile.steps = count - profile.first_step;
  std::vector<Step> steps(profile.steps);
  for (const std::vector<RankStep>& own : by_rank) {
    // Line up the ranks' steps from the end, because a full profiler drops its oldest spans.
    for (int i = 0; i < profile.steps; ++i) steps[i].push_back(own.end()[i - profile.steps]);
  }

  std::vector<int> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return std::pair(longest(steps[i]), i); });
  const int typical = order[(order.size() - 1) / 2];
  profile.typical_step = profile.first_step + typical;
  profile.step_seconds = longest(steps[typical]);
  profile.timeline = steps[typical];

  profile.replays_graph =
      std::ranges::any_of(spans, [](const Span& span) { return span.name == "graph replay"; });
  if (profile.replays_graph) return profile;
  for (int rank = 0; rank < ranks; ++rank) profile.ranks.push_back(times_of(rank, steps));
  if (ranks == 1) return profile;
  profile.hidden_share = hidden_share(steps);
  profile.slowest = slowest(profile.ranks, steps);
  return profile;
}

}  // namespace common::report
