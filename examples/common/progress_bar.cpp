#include "progress_bar.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include <sys/ioctl.h>
#include <unistd.h>

#include <lockstep/distributed/run.hpp>

#include "file_checks.hpp"

namespace common {
namespace {

using namespace std::chrono_literals;

constexpr auto kRedrawEvery = 100ms;
constexpr auto kLogEvery = 10s;
constexpr const char* kEraseLine = "\r\x1b[K";

/// mpirun gives its ranks a pseudo-terminal even if its own output goes to a file.
bool stdout_is_terminal() {
  if (lockstep::dist::has_launcher()) return false;
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && (kind == nullptr || std::string(kind) != "dumb");
}

int terminal_width() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar() : on_terminal_(stdout_is_terminal()) {}

ProgressBar::~ProgressBar() {
  if (visible_) std::fputs(kEraseLine, stdout);
}

void ProgressBar::write(const std::string& text) {
  const std::string output = (visible_ ? kEraseLine : "") + text;
  if (std::fputs(output.c_str(), stdout) == EOF || std::fflush(stdout) != 0) error_ = errno;
}

void ProgressBar::check_writes() const {
  if (error_ != EBADF) require_written(error_, "to stdout");
}

void ProgressBar::draw(const std::string& label, double fraction, const std::string& figures) {
  if (!on_terminal_) {
    return print(label + "  " + std::to_string(static_cast<int>(100 * fraction)) + "%  " + figures);
  }
  // A line that wraps cannot be redrawn, so the bar shrinks to the columns that the text leaves.
  const int columns = terminal_width() - 1;
  const int cells = std::min(30, columns - static_cast<int>(label.size() + figures.size()) - 4);
  std::string line = label + " ";
  if (cells > 0) {
    const auto filled = static_cast<int>(fraction * cells);
    line += "[" + std::string(filled, '#') + std::string(cells - filled, '-') + "] ";
  }
  write((line + figures).substr(0, columns));
  visible_ = true;
  next_draw_ = Clock::now() + kRedrawEvery;
}

void ProgressBar::print(const std::string& line) {
  write(line + "\n");
  visible_ = false;
  // On a terminal, redraw the bar at once. In a log, this line already shows that the run is alive.
  next_draw_ = Clock::now() + (on_terminal_ ? 0s : kLogEvery);
}

}  // namespace common
