#pragma once

/// \file
/// The SGD optimizer.

#include <lockstep/optim/optimizer.hpp>

namespace lockstep::optim {

/// The settings of one parameter group of `SGD`. All numbers must be finite and not negative.
struct SGDOptions {
  double lr = 1e-3;  ///< The learning rate.
  /// The share of the velocity that each step keeps. With 0, no velocity is stored.
  double momentum = 0;
  double dampening = 0;     ///< The share of each new gradient that is left out of the velocity.
  double weight_decay = 0;  ///< This multiple of the parameter is added to its gradient.
  /// Uses Nesterov momentum, which needs a `momentum` above 0 and no `dampening`.
  bool nesterov = false;
};

/// Stochastic gradient descent, with optional momentum. For a parameter p, a step computes:
///
///     g = p.grad() + weight_decay * p
///     v = momentum * v + (1 - dampening) * g    (v = g in the first step, or without momentum)
///     p -= lr * (nesterov ? g + momentum * v : v)
class SGD : public Optimizer {
 public:
  /// Makes `parameters` the first group. Throws if the list is empty, a parameter is not a
  /// floating-point leaf, or an option is out of range.
  explicit SGD(const std::vector<Tensor>& parameters, const SGDOptions& options = {});

  /// Adds a group with its own settings. Options that are left out take the defaults of
  /// `SGDOptions`, not the first group's values. Throws if an option is out of range, or a
  /// parameter is not a floating-point leaf or is in another group.
  void add_param_group(const std::vector<Tensor>& parameters, const SGDOptions& options);

  /// Updates every parameter that has a gradient. See `Optimizer::step` for what throws.
  void step() override;

 private:
  void configure_last_group(const SGDOptions& options);

  std::vector<SGDOptions> options_;
};

}  // namespace lockstep::optim
