#pragma once

// Draws what rank 0 did as two lines of text: its own work, and its traffic on the link.

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include <lockstep/lockstep.hpp>

namespace lesson {

class Timeline {
 public:
  explicit Timeline(const std::vector<lockstep::dist::TraceSpan>& spans) {
    for (const auto& span : spans) {
      if (span.rank != 0) continue;
      if (spans_.empty()) start_ = span.start;
      length_ = std::max(length_, span.start + span.duration - start_);
      spans_.push_back(span);
    }
  }

  double seconds() const { return length_; }
  int transfers() const { return static_cast<int>(std::ranges::count_if(spans_, is_transfer)); }
  int count(const std::string& name) const {
    return static_cast<int>(std::ranges::count(spans_, name, &lockstep::dist::TraceSpan::name));
  }

  /// Prints the two lines. Their full width is `full_seconds`, so that timelines can share a scale.
  void print(const char* title, double full_seconds) const {
    std::string work(kColumns, ' '), link = work;
    const auto column = [&](double time) {
      return std::min(kColumns, static_cast<int>((time - start_) / full_seconds * kColumns));
    };
    // The spans are sorted by start time, so a wait is drawn over the backward that contains it.
    for (const auto& span : spans_) {
      if (span.is_communication && !is_transfer(span)) continue;
      for (int at = column(span.start); at < column(span.start + span.duration); ++at) {
        (is_transfer(span) ? link : work)[at] = mark_of(span);
      }
    }
    std::printf("%s: %.0f ms, %d collectives\n  work |%s|\n  link |%s|\n\n", title, 1e3 * length_,
                transfers(), work.c_str(), link.c_str());
  }

 private:
  static constexpr int kColumns = 70;

  static bool is_transfer(const lockstep::dist::TraceSpan& span) {
    return span.name == "all_reduce" || span.name.starts_with("gradient bucket") ||
           span.name == "all_gather" || span.name == "reduce_scatter";
  }
  static char mark_of(const lockstep::dist::TraceSpan& span) {
    if (span.name == "all_gather") return 'G';
    if (span.name == "reduce_scatter") return 'R';
    return is_transfer(span) ? '#' : span.name == "waiting" ? '.' : span.name[0];
  }

  std::vector<lockstep::dist::TraceSpan> spans_;
  double start_ = 0;
  double length_ = 0;
};

}  // namespace lesson
