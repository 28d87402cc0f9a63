#include <algorithm>
#include <cmath>
#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/loss_tally.hpp>

namespace lockstep::detail {
namespace {

thread_local LossTally* open_tally = nullptr;

/// Returns the value of `loss` with each term multiplied by the factor that its gradient gets.
double with_factors(const Tensor& loss, const TermWeights& weights) {
  const auto has_factor = [](const TermWeights::Term& term) { return term.factor.defined(); };
  if (std::ranges::none_of(weights.terms(), has_factor)) return loss.detach().item();

  const LossTerms& all = *terms_of(loss);
  double weighted = 0;
  double rest = loss.detach().item();
  for (const LossTerm& term : all.terms) {
    const double value = wrap(term.value).item() * term.scale(Device::cpu()).item();
    const auto known = std::ranges::find(weights.terms(), term.reduction, &LossTerm::reduction);
    const double factor =
        known != weights.terms().end() && has_factor(*known) ? known->factor.item() : 1;
    if (factor != 0) weighted += factor * value;  // A term without items is NaN.
    rest -= value;
  }
  return all.has_rest ? weighted + rest : weighted;
}

}  // namespace

LossTally::LossTally() : outer_(std::exchange(open_tally, this)) {}
LossTally::~LossTally() { open_tally = outer_; }

void LossTally::add(const Tensor& loss, const Count& weight, bool is_counted,
                    const TermWeights& weights, bool ends_accumulation) {
  if (open_tally == nullptr) return;
  LossTally& tally = *open_tally;
  const double share = weight.to_tensor(Device::cpu()).item();
  if (share != 0 && !loss.defined()) tally.lacks_loss_ = true;
  if (share != 0 && loss.defined()) {
    tally.open_.total += share * with_factors(loss, weights);
    if (is_counted) tally.open_.items += share;
    tally.own_losses_.emplace_back(loss.detach().item(), share);
  }
  if (ends_accumulation) tally.ended_.push_back(std::exchange(tally.open_, {}));
}

double LossTally::over(const dist::ProcessGroup& world, const Tensor& returned) const {
  constexpr const char* kPurpose = "the loss of an optimizer's closure";
  std::vector<double> sums{lacks_loss_ || ended_.empty() ? 1.0 : 0.0};
  for (const Accumulation& one : ended_) sums.insert(sums.end(), {one.total, one.items});
  sums = sum_on_hosts(sums, kPurpose, 0, world);
  // Each accumulation has the divisor that the reducer uses for its gradients.
  double loss = 0;
  for (std::size_t i = 1; i < sums.size(); i += 2)
    loss += sums[i] / (sums[i + 1] > 0 ? sums[i + 1] : world.size());

  // After several passes, the program may return the sum of their losses, or their mean.
  double sum = 0, weighted = 0, weights = 0, size = 0;
  for (const auto& [own, weight] : own_losses_) {
    sum += own;
    weighted += own * weight;
    weights += weight;
    size += std::abs(own);
  }
  const double given = returned.defined() && returned.numel() == 1 ? returned.item() : NAN;
  const auto is_given = [&](double value) {
    return std::abs(given - value) <= 1e-5 * (size + std::abs(value));
  };
  const bool fits = own_losses_.empty() || !std::isfinite(sum + loss) || is_given(loss) ||
                    is_given(sum) || is_given(weighted / weights);
  if (sum_on_hosts({fits ? 0.0 : 1.0}, kPurpose, 0, world)[0] + sums[0] > 0) {
    fail(
        "[LBFGS::step] under DistributedDataParallel, the closure must get all of its gradient "
        "from "
        "backward on the loss that it returns, and end with a pass outside no_sync; add any "
        "penalty "
        "to that loss");
  }
  return loss;
}

}  // namespace lockstep::detail
