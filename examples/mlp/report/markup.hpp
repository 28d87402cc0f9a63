#pragma once

// Text and numbers as the page shows them.

#include <string>
#include <string_view>
#include <vector>

namespace mlp::report {

/// Any bytes, as text for HTML or SVG, in an element or a quoted attribute. What is not UTF-8, and
/// characters that control or reorder text, become '?'.
std::string escaped(std::string_view text);

std::string fixed(double value, int decimals);
std::string significant(double value, int digits);
/// 0.5 is "50%".
std::string percent(double share, int decimals = 0);
/// "1.25 ms".
std::string duration(double seconds);
/// "1.5 MiB".
std::string size_in_bytes(double bytes);

/// A range of values, laid along one side of a picture.
struct Axis {
  double low;
  double high;

  /// A range with round ends that holds these two.
  static Axis around(double least, double most);
  /// From 0 at `low` to 1 at `high`.
  double share(double value) const { return (value - low) / (high - low); }
  /// A few round values in the range.
  std::vector<double> ticks() const;
};

}  // namespace mlp::report
