#include "training_loss.hpp"

#include <algorithm>
#include <cmath>

#include <lockstep/lockstep.hpp>

#include "scores.hpp"

namespace mlp {
namespace {

using namespace lockstep;

/// The squared error up to 5 deviations of the label, and its tangent beyond.
Tensor huber_loss(const Tensor& outputs, const Tensor& targets) {
  constexpr double kDelta = 5;
  const Tensor error = abs(outputs - targets);
  const Tensor within = error.clamp_max(kDelta);
  return (within * (2 * error - within)).mean();
}

/// Gives every class the same total weight, as scikit-learn does. The rows' mean weight is 1.
std::vector<double> balanced_weights(std::vector<double> counts, std::int64_t rows) {
  const auto classes = std::ranges::count_if(counts, [](double count) { return count > 0; });
  for (double& count : counts) {
    if (count > 0) count = static_cast<double>(rows) / (static_cast<double>(classes) * count);
  }
  return counts;
}

}  // namespace

std::vector<double> class_counts(const Tensor& targets, const ModelSpec& spec) {
  std::vector<double> counts(spec.target.width());
  for (const std::int64_t target : targets.to_vector<std::int64_t>()) ++counts.at(target);
  return counts;
}

common::Criterion training_loss(const Plan& plan, Device device) {
  const Data& data = plan.data;
  if (plan.huber_loss) return huber_loss;
  if (data.spec.is_regression()) return loss_of(data.spec);
  CrossEntropyOptions options{.ignore_index = std::nullopt,
                              .label_smoothing = plan.flags.label_smoothing};
  if (!plan.flags.balanced) {
    return [options](const Tensor& outputs, const Tensor& targets) {
      return cross_entropy(outputs, targets, options);
    };
  }
  const Tensor weights =
      tensor(balanced_weights(class_counts(data.train.targets(), data.spec), data.train.size()))
          .to(device, DType::Float32);
  // The mean divides by the rows. Dividing by the batch's weights would cancel a rare row's weight.
  options.reduction = Reduction::None;
  return [weights, options](const Tensor& outputs, const Tensor& targets) {
    return (cross_entropy(outputs, targets, options) * weights.index_select(0, targets)).mean();
  };
}

/// A loss that is not lower than a constant prediction's by this share is no better.
constexpr double kLeastGain = 0.05;

CollapseCheck::CollapseCheck(const Plan& plan) {
  const ModelSpec& spec = plan.data.spec;
  const Tensor targets = plan.data.train.targets();
  if (spec.is_regression()) {
    const common::Criterion loss = training_loss(plan, Device::cpu());
    lowest_loss_ = loss(zeros_like(targets), targets).item();
    constant_loss_ =
        std::min(lowest_loss_, loss(full_like(targets, targets.mean().item()), targets).item());
    return;
  }
  // The best constant predicts each class's smoothed share, and its loss is their entropy.
  const std::vector<double> counts = class_counts(targets, spec);
  const std::vector<double> weights = plan.flags.balanced
                                          ? balanced_weights(counts, targets.size(0))
                                          : std::vector<double>(counts.size(), 1);
  const double even_share = 1 / static_cast<double>(counts.size());
  for (std::size_t i = 0; i < counts.size(); ++i) {
    const double share = std::lerp(counts[i] * weights[i] / static_cast<double>(targets.size(0)),
                                   even_share, plan.flags.label_smoothing);
    if (share > 0) constant_loss_ -= share * std::log(share);
  }
  lowest_loss_ = std::log(counts.size());
}

void CollapseCheck::end_epoch(double loss) {
  // A loss that is close to 0 may double by chance, so it must also be back near the constant's.
  has_diverged_ =
      has_diverged_ || loss > std::max(2 * lowest_loss_, (1 - kLeastGain) * constant_loss_);
  lowest_loss_ = std::min(lowest_loss_, loss);
}

void CollapseCheck::require_no_collapse(const std::function<double()>& final_loss) const {
  if (!has_diverged_) return;
  const double loss = final_loss();
  if (loss < (1 - kLeastGain) * constant_loss_) return;
  throw std::runtime_error(concat(
      "the run has diverged and collapsed, so no model was saved: its training loss is ", loss,
      ", and a constant prediction's is ", constant_loss_, "; lower --lr, or check the data"));
}

StateDict CollapseCheck::state_dict() const {
  return {{"lowest_loss", tensor({lowest_loss_}, {})},
          {"has_diverged", tensor({has_diverged_ ? 1.0 : 0.0}, {})}};
}

void CollapseCheck::load_state_dict(const StateDict& state) {
  lowest_loss_ = state.at("lowest_loss").item();
  has_diverged_ = state.at("has_diverged").item() != 0;
}

}  // namespace mlp
