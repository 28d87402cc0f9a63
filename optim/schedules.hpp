#pragma once

#include <cstdint>

#include <lockstep/optim/optimizer.hpp>

namespace lockstep::optim {

struct CosineAnnealingOptions {
  double eta_min = 0;
};

/// Lowers the optimizer's present learning rate to `eta_min` along half a cosine wave, over
/// `total_steps` calls of `step()`. As in PyTorch, the wave rises again after that.
/// The optimizer must outlive the schedule.
class CosineAnnealingLR {
 public:
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t total_steps,
                    const CosineAnnealingOptions& options = {});

  /// Call it after the optimizer's `step()`.
  void step();

 private:
  Optimizer* optimizer_;
  double initial_lr_;
  double final_lr_;
  std::int64_t total_steps_;
  std::int64_t steps_taken_ = 0;
};

}  // namespace lockstep::optim
