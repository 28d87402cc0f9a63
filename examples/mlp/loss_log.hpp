#pragma once

#include <vector>

#include <lockstep/distributed/process_group.hpp>

namespace mlp {

/// The training losses of all ranks. They are read many at a time, since a read waits for the GPU.
class LossLog {
 public:
  explicit LossLog(lockstep::dist::ProcessGroup world) : world_(std::move(world)) {}

  /// `loss` is this rank's mean over its `rows` in that step. Now and then this calls `settle`.
  void add(std::int64_t step, const lockstep::Tensor& loss, std::int64_t rows);
  /// Collective. Adds the unread losses to the totals. Throws, with the first step and its ranks,
  /// if one is not finite.
  void settle();

  // Over the epoch so far, and the same on every rank.
  double total = 0;
  double samples = 0;

 private:
  lockstep::dist::ProcessGroup world_;
  std::int64_t last_step_ = 0;
  std::vector<lockstep::Tensor> losses_;
  std::vector<double> rows_;
};

}  // namespace mlp
