#pragma once

#include <chrono>
#include <string>

namespace mlp {

/// A status line that is redrawn in place on a terminal. In a log it is an occasional plain line.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Whether enough time has passed for another `draw`.
  bool is_due() const { return Clock::now() >= next_draw_; }
  void draw(const std::string& label, double fraction, const std::string& figures);
  /// Prints a line that stays, in the bar's place.
  void print(const std::string& line);

 private:
  using Clock = std::chrono::steady_clock;
  void write(const std::string& text) const;

  bool on_terminal_;
  bool visible_ = false;
  Clock::time_point next_draw_;
};

}  // namespace mlp
