#pragma once

#include <chrono>
#include <string>

namespace common {

/// A status line on stdout. On a terminal it is redrawn in place. In a log, it is printed as a
/// plain line after every 10 seconds without other output.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Whether enough time has passed for another `draw`.
  bool is_due() const { return Clock::now() >= next_draw_; }
  /// Shows a bar that is filled to `fraction`, between `label` and `figures`.
  void draw(const std::string& label, double fraction, const std::string& figures);
  /// Erases the bar, and prints a permanent line in its place.
  void print(const std::string& line);
  /// Throws if a write has failed. The other functions do not, so that the caller can save its work
  /// first. A closed stdout is not an error, because whoever closed it wants no output.
  void check_writes() const;

 private:
  using Clock = std::chrono::steady_clock;
  void write(const std::string& text);

  bool on_terminal_;
  bool visible_ = false;
  int error_ = 0;  ///< The errno of the last write that failed, or 0.
  Clock::time_point next_draw_;
};

}  // namespace common
