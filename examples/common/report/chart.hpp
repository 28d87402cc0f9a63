#pragma once

// Line charts, drawn as SVG.

#include <cstdint>
#include <string>
#include <vector>

namespace common::report {

struct Point {
  double epoch;
  double value;
};

struct Curve {
  std::string name;
  std::string style;  ///< The CSS class that gives the curve its colour; see style.hpp.
  std::vector<Point> points;
  bool has_dots = true;
};

/// `LogIfWide` makes the vertical axis logarithmic if the values span over two powers of ten.
enum class Scale : std::uint8_t { Linear, LogIfWide };

/// Returns an HTML figure of the curves and their legend, with the epochs along the bottom. Values
/// that are not finite are left out. If none remain, the result is empty.
std::string draw_chart(const std::string& title, std::vector<Curve> curves,
                       Scale scale = Scale::Linear);

/// Picks at most `most` evenly spaced elements, including the first and the last.
template <class T>
std::vector<T> subsampled(const std::vector<T>& all, std::size_t most) {
  if (all.size() <= most) return all;
  std::vector<T> some(most);
  for (std::size_t i = 0; i < most; ++i) some[i] = all[i * (all.size() - 1) / (most - 1)];
  return some;
}

}  // namespace common::report
