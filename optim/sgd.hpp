#pragma once

#include <lockstep/optim/optimizer.hpp>

namespace lockstep::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// Stochastic gradient descent by PyTorch's formulas, in one pass over each parameter.
class SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<Tensor>& parameters, const SGDOptions& options = {});

  /// Adds parameters with settings of their own. Those left out are the defaults above.
  void add_param_group(const std::vector<Tensor>& parameters, const SGDOptions& options);

  void step() override;

 private:
  void configure_last_group(const SGDOptions& options);

  std::vector<SGDOptions> options_;
};

}  // namespace lockstep::optim
