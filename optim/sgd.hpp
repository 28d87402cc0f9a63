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

  void step() override;

 private:
  SGDOptions options_;
  std::vector<Tensor> velocities_;  ///< Undefined until a parameter's first step with momentum.
};

}  // namespace lockstep::optim
