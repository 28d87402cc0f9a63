#include "loss_log.hpp"

#include <cmath>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>

#include "text.hpp"

namespace common {

using namespace lockstep;

void LossLog::add(std::int64_t step, const Tensor& loss, std::int64_t rows) {
  constexpr std::size_t kMaxUnread = 100;
  last_step_ = step;
  losses_.push_back(loss);
  rows_.push_back(static_cast<double>(rows));
  if (losses_.size() == kMaxUnread) flush();
}

void LossLog::flush() {
  if (losses_.empty()) return;
  const std::int64_t steps = std::ssize(losses_);
  const auto losses = world_.all_gather(stack(losses_).to(Device::cpu())).to_vector<double>();
  const auto rows = world_.all_gather(tensor(rows_)).to_vector<double>();
  losses_.clear();
  rows_.clear();
  for (std::int64_t step = 0; step < steps; ++step) {
    std::string bad_ranks;
    for (int rank = 0; rank < world_.size(); ++rank) {
      const std::int64_t i = rank * steps + step;
      if (rows[i] == 0) continue;
      if (!std::isfinite(losses[i])) bad_ranks += concat(bad_ranks.empty() ? "" : ", ", rank);
      total += losses[i] * rows[i];
      samples += rows[i];
    }
    if (bad_ranks.empty()) continue;
    throw std::runtime_error(concat("the loss is not finite at step ",
                                    last_step_ - steps + step + 1, " on rank ", bad_ranks,
                                    ", so nothing more was saved; lower --lr, or check the data"));
  }
}

}  // namespace common
