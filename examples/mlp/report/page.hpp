#pragma once

#include <optional>
#include <string>
#include <vector>

#include "../epoch_record.hpp"
#include "chart.hpp"
#include "profile.hpp"

namespace mlp::report {

/// The most bytes that a rank has held.
struct Memory {
  double tensors;
  double process;
};

/// All that the page tells. Its strings are plain text, and may hold any bytes.
struct Run {
  std::string data;
  std::vector<std::pair<std::string, std::string>> facts;
  std::string slow_link;  ///< Empty without one.
  bool is_regression = false;
  std::string label;
  bool on_gpu = false;

  std::int64_t first_step = 0;  ///< How many the run that this one resumes had taken.
  std::int64_t steps = 0;       ///< Of this run.
  bool was_stopped = false;
  std::vector<EpochRecord> epochs;
  std::vector<Point> batch_losses;
  std::optional<Profile> profile;
  std::vector<Memory> memory;  ///< By rank.
};

/// One HTML file that needs no other, and no script.
std::string make_page(const Run& run);

}  // namespace mlp::report
