#pragma once

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::dist {

/// A running mean over all ranks' items, such as a loss or an accuracy. It weighs by count, so it
/// is right where a mean of the ranks' means is not.
class Mean {
 public:
  /// `value` is the mean of `count` items. With a count of 0 it is ignored, even if it is NaN.
  /// Does not wait for the device.
  void add(const TensorOrScalar& value, std::int64_t count = 1);

  /// Collective. The mean of all that any rank has added, or NaN if that is nothing.
  double compute(const ProcessGroup& world,
                 ProcessGroup::CallSite site = ProcessGroup::CallSite::current()) const;

  /// How many items this rank has added.
  std::int64_t count() const { return count_; }
  void reset() { *this = {}; }

 private:
  Tensor tensor_total_;  ///< On the values' device, in float64.
  double number_total_ = 0;
  std::int64_t count_ = 0;
};

}  // namespace lockstep::dist
