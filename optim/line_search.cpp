// The line search of Nocedal and Wright's "Numerical Optimization", algorithms 3.5 and 3.6. It
// first takes growing steps until an interval must hold an acceptable point, and then narrows that
// interval. The constants are PyTorch's, so that both take the same steps.

#include <algorithm>
#include <cmath>
#include <utility>

#include <lockstep/optim/line_search.hpp>

namespace lockstep::detail {
namespace {

constexpr double kLeastDecrease = 1e-4;  ///< The share of the predicted decrease that must be real.
constexpr double kMostSlope = 0.9;       ///< The share of the first slope that may remain.
constexpr int kMostTries = 25;

/// Fits a cubic to the losses and slopes of two points, and returns where it is least between
/// `from` and `to`. It returns the middle of those if the cubic has no minimum.
double cubic_minimum(const LinePoint& a, const LinePoint& b, double from, double to) {
  if (a.distance > b.distance) return cubic_minimum(b, a, from, to);
  const double width = b.distance - a.distance;
  const double bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
  const double root = std::sqrt(bend * bend - a.slope * b.slope);
  const double least =
      b.distance - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  return std::isnan(least) ? (from + to) / 2 : std::clamp(least, from, to);
}

class WolfeSearch {
 public:
  WolfeSearch(const std::function<LinePoint(double)>& evaluate, const LinePoint& start,
              double resolution)
      : evaluate_(evaluate), start_(start), resolution_(resolution) {}

  LinePoint from(double first) {
    LinePoint before = start_;
    LinePoint point = evaluate_(first);
    for (; tries_ < kMostTries; ++tries_) {
      if (!has_fallen(point) || (tries_ > 1 && point.loss >= before.loss))
        return narrow(before, point);
      if (is_flat(point)) return point;
      if (point.slope >= 0) return narrow(before, point);
      const double nearest = point.distance + 0.01 * (point.distance - before.distance);
      const double next = cubic_minimum(before, point, nearest, 10 * point.distance);
      before = std::exchange(point, evaluate_(next));
    }
    return has_fallen(point) ? point : before;
  }

 private:
  /// It is false if the loss or the slope is not finite, so the search backs away from there.
  bool has_fallen(const LinePoint& point) const {
    return std::isfinite(point.loss + point.slope) &&
           point.loss <= start_.loss + kLeastDecrease * point.distance * start_.slope;
  }
  bool is_flat(const LinePoint& point) const {
    return std::abs(point.slope) <= -kMostSlope * start_.slope;
  }

  LinePoint narrow(LinePoint best, LinePoint other) {
    bool was_near_end = false;
    for (; true; ++tries_) {
      if (std::isfinite(other.loss + other.slope) && other.loss < best.loss) std::swap(best, other);
      const double from = std::min(best.distance, other.distance);
      const double to = std::max(best.distance, other.distance);
      if (tries_ >= kMostTries || to - from < resolution_) return best;

      // A try near an end hardly narrows the interval, so two in a row are not allowed.
      double next = cubic_minimum(best, other, from, to);
      const double inside = std::clamp(next, from + (to - from) / 10, to - (to - from) / 10);
      const bool is_moved = was_near_end || next <= from || next >= to;
      was_near_end = next != inside && !is_moved;
      if (is_moved) next = inside;

      LinePoint point = evaluate_(next);
      if (!has_fallen(point) || point.loss >= best.loss) {
        other = point;
        continue;
      }
      if (is_flat(point)) return point;
      if (point.slope * (other.distance - best.distance) >= 0) other = best;
      best = point;
    }
  }

  const std::function<LinePoint(double)>& evaluate_;
  const LinePoint& start_;
  double resolution_;
  int tries_ = 0;
};

}  // namespace

LinePoint search_strong_wolfe(const std::function<LinePoint(double)>& evaluate,
                              const LinePoint& start, double first, double resolution) {
  return WolfeSearch(evaluate, start, resolution).from(first);
}

}  // namespace lockstep::detail
