#include "chart.hpp"

#include <algorithm>
#include <cmath>

#include "../text.hpp"
#include "markup.hpp"

namespace common::report {
namespace {

constexpr std::size_t kMaxPoints = 400;
constexpr std::size_t kMaxDots = 30;

/// The vertical axis. If it is logarithmic, `axis` holds the exponents of ten.
struct ValueAxis {
  ValueAxis(double least, double most, Scale scale)
      : is_log(scale == Scale::LogIfWide && least > 0 && most > 100 * least),
        axis(is_log ? Axis{std::floor(std::log10(least)), std::ceil(std::log10(most))}
                    : Axis::around(least, most)) {}

  double share(double value) const { return axis.share(is_log ? std::log10(value) : value); }
  std::vector<double> ticks() const {
    std::vector<double> ticks = axis.ticks();
    for (double& tick : ticks) tick = is_log ? std::pow(10, tick) : tick;
    return ticks;
  }

  bool is_log;
  Axis axis;
};

std::string draw_axes(const Axis& epochs, const ValueAxis& values) {
  std::string svg;
  for (const double tick : values.ticks()) {
    const std::string y = percent(1 - values.share(tick), 2);
    svg += concat("<line x2='100%' y1='", y, "' y2='", y, "'/><text x='-8' y='", y,
                  "' dy='4' text-anchor='end'>", significant(tick, 5), "</text>\n");
  }
  for (const double tick : epochs.ticks()) {
    svg += concat("<text x='", percent(epochs.share(tick), 2),
                  "' y='100%' dy='18' text-anchor='middle'>", significant(tick, 5), "</text>\n");
  }
  return svg + "<text x='50%' y='100%' dy='36' text-anchor='middle'>epochs</text>\n";
}

std::string draw_curve(const Curve& curve, const Axis& epochs, const ValueAxis& values) {
  std::string line;
  std::string dots;
  for (const auto& [epoch, value] : subsampled(curve.points, kMaxPoints)) {
    const std::string x = fixed(100 * epochs.share(epoch), 2);
    const std::string y = fixed(100 * (1 - values.share(value)), 2);
    line += concat(x, ',', y, ' ');
    if (!curve.has_dots || curve.points.size() > kMaxDots) continue;
    dots += concat("<circle cx='", x, "%' cy='", y, "%' r='3.5'><title>", escaped(curve.name), ": ",
                   significant(value, 4), "</title></circle>");
  }
  // SVG allows no percentages in a polyline. So the line is drawn in a nested 100 by 100 picture,
  // which is stretched over the plot.
  return concat("<g class='", curve.style, "'><svg viewBox='0 0 100 100' ",
                "preserveAspectRatio='none'><polyline points='", line, "'/></svg>", dots, "</g>\n");
}

}  // namespace

std::string draw_chart(const std::string& title, std::vector<Curve> curves, Scale scale) {
  std::vector<Point> all;
  for (Curve& curve : curves) {
    std::erase_if(curve.points, [](const Point& point) { return !std::isfinite(point.value); });
    all.insert(all.end(), curve.points.begin(), curve.points.end());
  }
  if (all.empty()) return "";
  const auto [first, last] = std::ranges::minmax(all, {}, &Point::epoch);
  const auto [least, most] = std::ranges::minmax(all, {}, &Point::value);
  const Axis epochs{std::ceil(first.epoch) - 1, last.epoch};
  const ValueAxis values(least.value, most.value, scale);

  std::string key;
  std::string svg = draw_axes(epochs, values);
  for (const Curve& curve : curves) {
    if (curve.points.empty()) continue;
    key += concat("<span class='key ", curve.style, "'>", escaped(curve.name), "</span> ");
    svg += draw_curve(curve, epochs, values);
  }
  return concat("<figure><figcaption><h3>", escaped(title), values.is_log ? ", on a log scale" : "",
                "</h3>", key, "</figcaption>\n<div class='plot'><svg role='img' aria-label='",
                escaped(title), "'>\n", svg, "</svg></div></figure>\n");
}

}  // namespace common::report
