#pragma once

#include <array>

#include <lockstep/optim/optimizer.hpp>

namespace lockstep::optim {

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;  ///< Shrink the weights, instead of adding to the gradient.
};

/// Adam by PyTorch's formulas, in one pass over each parameter.
class Adam : public Optimizer {
 public:
  explicit Adam(const std::vector<Tensor>& parameters, const AdamOptions& options = {});

  /// Adds parameters with settings of their own. Those left out are the defaults above.
  void add_param_group(const std::vector<Tensor>& parameters, const AdamOptions& options);

  void step() override;

 private:
  void configure_last_group(const AdamOptions& options);

  std::vector<AdamOptions> options_;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0.01;
};

/// Adam with decoupled weight decay.
class AdamW : public Adam {
 public:
  explicit AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options = {})
      : Adam(parameters, decoupled(options)) {}

  void add_param_group(const std::vector<Tensor>& parameters, const AdamWOptions& options) {
    Adam::add_param_group(parameters, decoupled(options));
  }

 private:
  static AdamOptions decoupled(const AdamWOptions& options) {
    return {options.lr, options.betas, options.eps, options.weight_decay, true};
  }
};

}  // namespace lockstep::optim
