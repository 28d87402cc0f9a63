#pragma once

#include "page.hpp"

namespace mlp::report {

/// Gathers what --report shows, in bounded memory, and without changing what is learnt. Every rank
/// makes the same calls.
class Recorder {
 public:
  /// `run` has what is known before training.
  Recorder(Run run, const lockstep::dist::ProcessGroup& world);

  void begin_epoch();
  /// `epochs` is how far training has got.
  void end_step(const lockstep::Tensor& loss, double epochs);
  void end_epoch(const EpochRecord& record) { run_.epochs.push_back(record); }
  /// Rank 0 writes the page.
  void write(const std::string& path, bool was_stopped);

 private:
  void mark(std::string_view name) const;
  void keep_loss(const lockstep::Tensor& loss, double epochs);
  void end_profile();
  void gather_memory();

  Run run_;
  lockstep::dist::ProcessGroup world_;
  std::optional<lockstep::dist::Profiler> profiler_;
  std::int64_t peak_while_profiling_ = 0;
  /// Not read until the end, since reading a loss would wait for the GPU.
  std::vector<std::pair<double, lockstep::Tensor>> losses_;
  std::int64_t steps_between_losses_ = 1;
};

}  // namespace mlp::report
