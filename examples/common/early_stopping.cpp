#include "early_stopping.hpp"

#include <algorithm>

#include <lockstep/lockstep.hpp>

namespace common {

using namespace lockstep;

EarlyStopping::EarlyStopping(const nn::Module& net, std::int64_t patience)
    : parameters_(net.named_parameters()),
      patience_(patience),
      average_(copy_weights()),
      best_(copy_weights()) {}

void EarlyStopping::step(std::int64_t steps) {
  // This is polynomial-decay averaging (Shamir and Zhang, 2013). It suits a run of any length,
  // because the last quarter of the steps always has about two thirds of the weight.
  const double share = 4 / static_cast<double>(steps + 3);
  const NoGradGuard no_grad;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Tensor change = parameters_[i].second.detach() - average_[i];
    average_[i] += (change *= share);
  }
}

bool EarlyStopping::end_epoch(const std::function<double()>& validation_loss) {
  // A smaller gain does not count, or a loss that creeps towards 0 would never end the run.
  constexpr double kRelativeGain = 1e-3;
  constexpr double kAbsoluteGain = 1e-5;
  double loss = 0;
  with_weights(average_, [&] { loss = validation_loss(); });
  ++epochs_;
  if (!(loss < best_loss_ * (1 - kRelativeGain) - kAbsoluteGain)) return false;
  for (std::size_t i = 0; i < best_.size(); ++i) best_[i].copy_(average_[i]);
  best_loss_ = loss;
  best_epoch_ = epochs_;
  return true;
}

void EarlyStopping::with_kept_weights(const std::function<void()>& use) const {
  with_weights(best_epoch_ > 0 ? best_ : average_, use);
}

void EarlyStopping::load_kept_weights() const { load_weights(best_epoch_ > 0 ? best_ : average_); }

StateDict EarlyStopping::state_dict() const {
  StateDict state{{"best_loss", tensor({best_loss_}, {})},
                  {"best_epoch", tensor({best_epoch_}, {})},
                  {"epochs", tensor({epochs_}, {})}};
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const auto& [name, parameter] = parameters_[i];
    state.insert("average." + name, dist::part_like(average_[i], parameter));
    state.insert("best." + name, dist::part_like(best_[i], parameter));
  }
  return state;
}

void EarlyStopping::load_state_dict(const StateDict& state) {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const std::string& name = parameters_[i].first;
    const Tensor average = state.at("average." + name);
    if (average.shape() != average_[i].shape())
      throw std::runtime_error(name + " has another shape; the hidden widths must stay the same");
    average_[i].copy_(average);
    best_[i].copy_(state.at("best." + name));
  }
  best_loss_ = state.at("best_loss").item();
  best_epoch_ = static_cast<std::int64_t>(state.at("best_epoch").item());
  epochs_ = static_cast<std::int64_t>(state.at("epochs").item());
}

EarlyStopping::Weights EarlyStopping::copy_weights() const {
  Weights weights;
  weights.reserve(parameters_.size());
  for (const auto& [name, parameter] : parameters_) weights.push_back(parameter.detach().clone());
  return weights;
}

void EarlyStopping::load_weights(const Weights& weights) const {
  const NoGradGuard no_grad;
  for (std::size_t i = 0; i < weights.size(); ++i) parameters_[i].second.copy_(weights[i]);
}

void EarlyStopping::with_weights(const Weights& weights, const std::function<void()>& use) const {
  const Weights trained = copy_weights();
  load_weights(weights);
  use();
  load_weights(trained);
}

}  // namespace common
