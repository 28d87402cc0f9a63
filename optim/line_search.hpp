#pragma once

#include <functional>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::detail {

/// The loss and its derivatives at some distance along a line.
struct LinePoint {
  double distance = 0;
  double loss = 0;
  double slope = 0;  ///< The derivative of the loss along the line.
  Tensor grad;
};

/// Searches downhill from `start`, trying the distance `first` first. It returns a point that meets
/// the strong Wolfe conditions: the loss has fallen enough, and the slope has flattened enough. If
/// it finds none in 25 tries, or before its interval is narrower than `resolution`, it returns the
/// best point so far, which may be `start`.
LinePoint search_strong_wolfe(const std::function<LinePoint(double)>& evaluate,
                              const LinePoint& start, double first, double resolution);

}  // namespace lockstep::detail
