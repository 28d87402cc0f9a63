#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mlp::report {

struct Point {
  double epoch;
  double value;
};

struct Curve {
  std::string name;
  std::string style;  ///< A class in the page's style sheet.
  std::vector<Point> points;
  bool has_dots = true;
};

enum class Scale : std::uint8_t { Linear, LogIfWide };

/// A figure of curves over the epochs, with its key. Values that are not finite are left out.
std::string draw_chart(const std::string& title, std::vector<Curve> curves,
                       Scale scale = Scale::Linear);

/// At most `most` of them, evenly spread, with the first and the last.
template <class T>
std::vector<T> thinned(const std::vector<T>& all, std::size_t most) {
  if (all.size() <= most) return all;
  std::vector<T> some(most);
  for (std::size_t i = 0; i < most; ++i) some[i] = all[i * (all.size() - 1) / (most - 1)];
  return some;
}

}  // namespace mlp::report
