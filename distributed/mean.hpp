#pragma once

/// \file
/// A running mean of a metric over all ranks.

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::dist {

/// A running mean over the items of all ranks, such as a loss or an accuracy. It weights each value
/// by its count. So it is right even if the ranks have different numbers of items, where a mean of
/// their means is not.
class Mean {
 public:
  /// Adds `count` items whose mean is `value`, without waiting for the device. If `count` is 0,
  /// `value` is ignored, even if it is NaN. Throws if `count` is negative, or if `value` is a
  /// tensor that does not have exactly one element.
  void add(const TensorOrScalar& value, std::int64_t count = 1);

  /// Returns the mean of all items that the ranks of `world` have added, or NaN if there are none.
  /// It is a collective.
  double compute(const ProcessGroup& world,
                 ProcessGroup::CallSite site = ProcessGroup::CallSite::current()) const;

  /// Returns the number of items that this rank has added.
  std::int64_t count() const { return count_; }
  /// Forgets all items that this rank has added.
  void reset() { *this = {}; }

 private:
  Tensor tensor_total_;  ///< Kept in float64, on the device of the first tensor added.
  double number_total_ = 0;
  std::int64_t count_ = 0;
};

}  // namespace lockstep::dist
