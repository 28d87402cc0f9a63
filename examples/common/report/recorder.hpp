#pragma once

#include "page.hpp"

namespace common::report {

/// Collects the figures for --report during training. It uses bounded memory, and does not change
/// the weights. All ranks must make the same calls, since some use collectives.
class Recorder {
 public:
  /// Starts profiling. `run` holds the facts that are known before training.
  Recorder(RunSummary run, const lockstep::dist::ProcessGroup& world);

  void begin_epoch();
  /// Records a step. `epochs` is the number trained so far, with its fraction.
  void end_step(const lockstep::Tensor& loss, double epochs);
  void end_epoch(const EpochRecord& record);
  /// Gathers the ranks' figures, and writes the page on rank 0. Throws if it cannot be written.
  void write(const std::string& path, bool was_stopped);

 private:
  void mark(std::string_view name) const;
  void keep_loss(const lockstep::Tensor& loss, double epochs);
  void end_profile();
  void gather_memory();

  RunSummary run_;
  lockstep::dist::ProcessGroup world_;
  std::optional<lockstep::dist::Profiler> profiler_;
  std::int64_t peak_while_profiling_ = 0;
  /// Pairs of epoch and loss. The losses are read at the end, since a read waits for the GPU.
  std::vector<std::pair<double, lockstep::Tensor>> losses_;
  std::int64_t steps_between_losses_ = 1;
};

}  // namespace common::report
