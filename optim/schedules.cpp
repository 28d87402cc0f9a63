#include <numbers>

#include <lockstep/optim/checks.hpp>
#include <lockstep/optim/schedules.hpp>

namespace lockstep::optim {

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, std::int64_t total_steps,
                                     const CosineAnnealingOptions& options)
    : optimizer_(&optimizer),
      initial_lr_(optimizer.lr()),
      final_lr_(options.eta_min),
      total_steps_(total_steps) {
  detail::require_non_negative("CosineAnnealingLR", "eta_min", options.eta_min);
  if (total_steps < 1) {
    detail::fail("[CosineAnnealingLR] total_steps is {}; it must be 1 or more", total_steps);
  }
}

void CosineAnnealingLR::step() {
  const double progress = static_cast<double>(++steps_taken_) / static_cast<double>(total_steps_);
  const double height = (1 + std::cos(std::numbers::pi * progress)) / 2;
  optimizer_->set_lr(final_lr_ + (initial_lr_ - final_lr_) * height);
}

}  // namespace lockstep::optim
