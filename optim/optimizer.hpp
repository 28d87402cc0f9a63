#pragma once

#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::optim {

/// Changes parameters in place from their gradients. Derive from it to write an optimizer.
class Optimizer {
 public:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = delete;
  virtual ~Optimizer() = default;

  /// Parameters whose gradient is undefined are left alone.
  virtual void step() = 0;
  /// Makes the gradients undefined, which costs no pass over memory.
  void zero_grad();

  double lr() const { return lr_; }
  void set_lr(double lr);

  const std::vector<Tensor>& parameters() const { return parameters_; }

 protected:
  /// A tensor that is listed twice is kept once, so that a tied weight takes one step.
  Optimizer(const std::vector<Tensor>& parameters, double lr);

 private:
  std::vector<Tensor> parameters_;
  double lr_ = 0;
};

}  // namespace lockstep::optim
