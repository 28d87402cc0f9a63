#pragma once

#include <vector>

#include <lockstep/distributed/process_group.hpp>

namespace common {

/// Adds up the training losses of all ranks. Reading a loss makes the host wait for the GPU, so the
/// log keeps the tensors and reads many at a time.
class LossLog {
 public:
  explicit LossLog(lockstep::dist::ProcessGroup world) : world_(std::move(world)) {}

  /// Logs this rank's mean `loss` over its `rows` in that step. Every 100th call also flushes.
  void add(std::int64_t step, const lockstep::Tensor& loss, std::int64_t rows);
  /// Gathers the unread losses of all ranks, and adds them to the totals. All ranks must call it.
  /// If a loss is not finite, this throws with the first such step and its ranks.
  void flush();

  // The sum of the samples' losses in this epoch, and their number. All ranks have the same values.
  double total = 0;
  double samples = 0;

 private:
  lockstep::dist::ProcessGroup world_;
  std::int64_t last_step_ = 0;
  std::vector<lockstep::Tensor> losses_;
  std::vector<double> rows_;
};

}  // namespace common
