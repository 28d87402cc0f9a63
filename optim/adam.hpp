#pragma once

/// \file
/// The Adam and AdamW optimizers.

#include <array>
#include <optional>

#include <lockstep/optim/optimizer.hpp>

namespace lockstep::detail {

/// An optional pair of numbers that can be written as `{0.9, 0.99}`.
struct OptionalBetas {
  OptionalBetas() = default;
  OptionalBetas(double first, double second) : given(std::array{first, second}) {}
  OptionalBetas(const std::array<double, 2>& both) : given(both) {}

  std::optional<std::array<double, 2>> given;
};

}  // namespace lockstep::detail

namespace lockstep::optim {

/// The settings of a further group of `Adam` or `AdamW`. One that is left out is the constructor's.
struct AdamGroupOptions {
  std::optional<double> lr = {};                    ///< See `AdamOptions::lr`.
  detail::OptionalBetas betas = {};                 ///< See `AdamOptions::betas`.
  std::optional<double> eps = {};                   ///< See `AdamOptions::eps`.
  std::optional<double> weight_decay = {};          ///< See `AdamOptions::weight_decay`.
  std::optional<bool> decoupled_weight_decay = {};  ///< See `AdamOptions::decoupled_weight_decay`.
};

/// The settings of one parameter group of `Adam`. All numbers must be finite and not negative.
struct AdamOptions {
  double lr = 1e-3;  ///< The learning rate.
  /// The decay rates of the running averages of the gradient and of its square, each in [0, 1).
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;        ///< Is added to the denominator, to avoid dividing by 0.
  double weight_decay = 0;  ///< This multiple of the parameter is added to its gradient.
  /// Applies the weight decay as `AdamW` does, instead of adding it to the gradient.
  bool decoupled_weight_decay = false;

  /// Gives a further group all of these settings.
  operator AdamGroupOptions() const {
    return {lr, betas, eps, weight_decay, decoupled_weight_decay};
  }
};

/// The Adam optimizer (Kingma and Ba, 2015). For each element it keeps running averages of the
/// gradient, m, and of the squared gradient, v. A step corrects both for having started at 0, and
/// subtracts `lr * m / (sqrt(v) + eps)`.
class Adam : public Optimizer {
 public:
  /// What `add_param_group` takes.
  using GroupOptions = AdamGroupOptions;

  /// Makes `parameters` the first group. Throws if the list is empty, a parameter is not a
  /// floating-point leaf, or an option is out of range.
  explicit Adam(const std::vector<Tensor>& parameters, const AdamOptions& options = {});

  /// Adds a group with its own settings. Options that are left out are those that the constructor
  /// was given. Throws if an option is out of range, or a
  /// parameter is not a floating-point leaf or is in another group.
  void add_param_group(const std::vector<Tensor>& parameters, const GroupOptions& options);

  /// Updates every parameter that has a gradient. See `Optimizer::step` for what throws.
  void step() override;

 private:
  void configure_last_group(const AdamOptions& options);

  std::vector<AdamOptions> options_;
};

/// The settings of one parameter group of `AdamW`. All numbers must be finite and not negative.
struct AdamWOptions {
  double lr = 1e-3;  ///< The learning rate.
  /// The decay rates of the running averages of the gradient and of its square, each in [0, 1).
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;  ///< Is added to the denominator, to avoid dividing by 0.
  /// Each step first multiplies the parameter by `1 - lr * weight_decay`.
  double weight_decay = 0.01;

  /// Gives a further group all of these settings.
  operator AdamGroupOptions() const { return {lr, betas, eps, weight_decay, true}; }
};

/// Adam with decoupled weight decay (Loshchilov and Hutter, 2019). The decay shrinks the parameters
/// directly, and does not enter the running averages.
class AdamW : public Adam {
 public:
  /// Makes `parameters` the first group. Throws as the constructor of `Adam` does.
  explicit AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options = {})
      : Adam(parameters, decoupled(options)) {}

 private:
  static AdamOptions decoupled(const AdamWOptions& options) {
    return {options.lr, options.betas, options.eps, options.weight_decay, true};
  }
};

}  // namespace lockstep::optim
