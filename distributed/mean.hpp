#pragma once

/// \file
/// A running mean of a metric over all ranks.

#include <vector>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {
struct LossTerm;
}

namespace lockstep::dist {

/// A running mean over the items of all ranks, such as a loss or an accuracy. It weights each value
/// by its count. So it is right even if the ranks have different numbers of items, where a mean of
/// their means is not.
///
/// A loss that was divided by something other than its rows, such as the sum of its class weights,
/// is weighted by that divisor. The ranks' values of a `Reduction::Sum` on a loader's batch add up.
class Mean {
 public:
  /// Adds `count` items whose mean is `value`, without waiting for the device. If `count` is 0,
  /// `value` is ignored, even if it is NaN. Throws if `count` is negative or not finite, or if
  /// `value` is a tensor that does not have exactly one element.
  void add(const TensorOrScalar& value, double count = 1);

  /// Returns the mean of all items that the ranks of `world` have added, or NaN if there are none.
  /// It is a collective.
  double compute(const ProcessGroup& world,
                 ProcessGroup::CallSite site = ProcessGroup::CallSite::current()) const;

  /// Returns the number of items that this rank has added.
  double count() const { return count_; }
  /// Forgets all items that this rank has added.
  void reset() { *this = {}; }

 private:
  /// The running mean of one term of a loss.
  struct Term {
    Tensor total, weight;
    double count = 0;
  };

  Tensor add_term(std::size_t index, const detail::LossTerm& term, double count);

  std::vector<Term> terms_;
  Tensor tensor_total_;  ///< Kept in float64, on the device of the first tensor added.
  double number_total_ = 0;
  double count_ = 0;
};

}  // namespace lockstep::dist
