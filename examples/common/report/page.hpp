#pragma once

// Turns the summary of a run into the HTML page of --report.

#include <optional>
#include <string>
#include <vector>

#include "../metrics.hpp"
#include "chart.hpp"
#include "profile.hpp"

namespace common::report {

/// A rank's peak memory in bytes: that of its tensors, and that of its whole process.
struct Memory {
  double tensors;
  double process;
};

/// Everything that the page shows. The strings are plain text, and may hold any bytes.
struct RunSummary {
  std::string program;
  std::string data;
  std::vector<std::pair<std::string, std::string>> facts;  ///< Names and values, listed at the end.
  std::string slow_link;  ///< Describes the simulated slow link. It is empty if there is none.
  Scoring scoring;
  bool on_gpu = false;

  std::int64_t first_step = 0;  ///< The steps that were taken before this run resumed.
  std::int64_t steps = 0;       ///< The steps that this run took.
  bool was_stopped = false;
  std::vector<EpochRecord> epochs;
  std::vector<Point> batch_losses;
  std::optional<Profile> profile;
  std::vector<Memory> memory;  ///< One entry for each rank.
};

/// Returns a complete HTML page, which needs no other file and no script.
std::string make_page(const RunSummary& run);

}  // namespace common::report
