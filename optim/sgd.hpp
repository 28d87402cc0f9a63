#pragma once

/// \file
/// The SGD optimizer.

#include <optional>

#include <lockstep/optim/optimizer.hpp>

namespace lockstep::optim {

/// The settings of a further group of `SGD`. One that is left out is the constructor's.
struct SGDGroupOptions {
  std::optional<double> lr = {};            ///< See `SGDOptions::lr`.
  std::optional<double> momentum = {};      ///< See `SGDOptions::momentum`.
  std::optional<double> dampening = {};     ///< See `SGDOptions::dampening`.
  std::optional<double> weight_decay = {};  ///< See `SGDOptions::weight_decay`.
  std::optional<bool> nesterov = {};        ///< See `SGDOptions::nesterov`.
};

/// The settings of one parameter group of `SGD`. All numbers must be finite and not negative.
struct SGDOptions {
  double lr = 1e-3;  ///< The learning rate.
  /// The share of the velocity that each step keeps. With 0, no velocity is stored.
  double momentum = 0;
  double dampening = 0;     ///< The share of each new gradient that is left out of the velocity.
  double weight_decay = 0;  ///< This multiple of the parameter is added to its gradient.
  /// Uses Nesterov momentum, which needs a `momentum` above 0 and no `dampening`.
  bool nesterov = false;

  /// Gives a further group all of these settings.
  operator SGDGroupOptions() const { return {lr, momentum, dampening, weight_decay, nesterov}; }
};

/// Stochastic gradient descent, with optional momentum. For a parameter p, a step computes:
///
///     g = p.grad() + weight_decay * p
///     v = momentum * v + (1 - dampening) * g    (v = g in the first step, or without momentum)
///     p -= lr * (nesterov ? g + momentum * v : v)
class SGD : public Optimizer {
 public:
  /// What `add_param_group` takes.
  using GroupOptions = SGDGroupOptions;

  /// Makes `parameters` the first group. Throws if the list is empty, a parameter is not a
  /// floating-point leaf, or an option is out of range.
  explicit SGD(const std::vector<Tensor>& parameters, const SGDOptions& options = {});

  /// Adds a group with its own settings. Options that are left out are those that the constructor
  /// was given. Throws if an option is out of range, or a
  /// parameter is not a floating-point leaf or is in another group.
  void add_param_group(const std::vector<Tensor>& parameters, const GroupOptions& options);

  /// Updates every parameter that has a gradient. See `Optimizer::step` for what throws.
  void step() override;

 private:
  void configure_last_group(const SGDOptions& options);

  std::vector<SGDOptions> options_;
};

}  // namespace lockstep::optim
