#include <algorithm>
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
                    const TermWeights& weights) {
  if (open_tally == nullptr) return;
  const double share = weight.to_tensor(Device::cpu()).item();
  if (share == 0) return;
  if (!loss.defined()) {
    ++open_tally->passes_without_loss_;
    return;
  }
  open_tally->total_ += share * with_factors(loss, weights);
  if (is_counted) open_tally->items_ += share;
}

double LossTally::over(const dist::ProcessGroup& world) const {
  const std::vector<double> sums =
      sum_on_hosts({total_, items_, static_cast<double>(passes_without_loss_)},
                   "the loss of an optimizer's closure", 0, world);
  if (sums[2] > 0)
    fail("[backward] in an optimizer's closure, call backward on the loss without a gradient");
  // This is the divisor that the reducer uses for the gradients.
  return sums[0] / (sums[1] > 0 ? sums[1] : world.size());
}

}  // namespace lockstep::detail
