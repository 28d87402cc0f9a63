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

  /// Notes a pass in the calling thread's tally, if it has one. `loss` may be undefined.
  static void add(const Tensor& loss, const Count& weight, bool is_counted,
                  const TermWeights& weights);
  /// Returns the loss of the global batch. This is a collective.
  double over(const dist::ProcessGroup& world) const;

 private:
  double total_ = 0;
  double items_ = 0;
  int passes_without_loss_ = 0;
  LossTally* outer_;
};

}  // namespace lockstep::detail
