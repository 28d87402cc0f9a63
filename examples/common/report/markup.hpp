#pragma once

// Formats text and numbers for the report's page.

#include <string>
#include <string_view>
#include <vector>

namespace common::report {

/// Makes any bytes safe inside an HTML or SVG element, or inside a quoted attribute. Invalid UTF-8,
/// control characters and characters that reorder text become '?'.
std::string escaped(std::string_view text);

/// Formats `value` with that many digits after the point.
std::string fixed(double value, int decimals);
/// Formats `value` with that many significant digits. Below 1e9, a larger number is written in
/// full, without an exponent.
std::string significant(double value, int digits);
/// Formats 0.5 as "50%".
std::string percent(double share, int decimals = 0);
/// Formats a time with a unit that suits it, as in "1.25 ms".
std::string duration(double seconds);
/// Formats a size with a unit that suits it, as in "1.5 MiB".
std::string size_in_bytes(double bytes);

/// The range of values along one axis of a picture.
struct Axis {
  double low;
  double high;

  /// Returns an axis that includes both values, and whose ends are round numbers.
  static Axis around(double least, double most);
  /// The position of `value` along the axis, from 0 at `low` to 1 at `high`.
  double share(double value) const { return (value - low) / (high - low); }
  /// A few round values in the range, at which to put labels.
  std::vector<double> ticks() const;
};

}  // namespace common::report
