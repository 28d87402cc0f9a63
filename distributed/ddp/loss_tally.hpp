#pragma once

#include <lockstep/distributed/ddp/term_weights.hpp>

namespace lockstep::detail {

/// Adds up the losses of the calling thread's backward passes, with the weights that their
/// gradients get. The result is the loss whose gradient the wrapper has computed, which a line
/// search needs.
class LossTally : NonCopyable {
 public:
  LossTally();
  ~LossTally();

  /// Notes a pass in the calling thread's tally, if it has one. `loss` may be undefined. A pass
  /// outside `no_sync` ends an accumulation.
  static void add(const Tensor& loss, const Count& weight, bool is_counted,
                  const TermWeights& weights, bool ends_accumulation);
  /// Returns the loss of the global batch. This is a collective. It throws on all ranks unless each
  /// has `returned` that loss or its own, since the gradient would belong to another function.
  double over(const dist::ProcessGroup& world, const Tensor& returned) const;

 private:
  struct Accumulation {
    double total = 0;  ///< The sum of the weighted losses.
    double items = 0;  ///< The sum of the counts, if there were any.
  };

  std::vector<Accumulation> ended_;
  Accumulation open_;
  std::vector<std::pair<double, double>> own_losses_;  ///< Each pass's loss and weight.
  bool lacks_loss_ = false;  ///< The program has given a pass a gradient of its own.
  LossTally* outer_;
};

}  // namespace lockstep::detail
