#pragma once

#include <memory>
#include <string>
#include <vector>

#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

namespace detail {
struct OptimizerState;
struct OptimizerAccess;
}  // namespace detail

namespace optim {

/// Changes parameters in place from their gradients. They come in groups, each with its own
/// settings. Derive from it to write an optimizer.
class Optimizer {
 public:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = delete;
  virtual ~Optimizer() = default;

  /// Parameters whose gradient is undefined are left alone.
  virtual void step() = 0;
  /// Makes the gradients undefined, which costs no pass over memory.
  virtual void zero_grad();

  std::size_t num_groups() const;
  double lr(std::size_t group = 0) const;
  /// For all groups.
  void set_lr(double lr);
  void set_lr(double lr, std::size_t group);

  /// Those of all groups, in the order they were given.
  const std::vector<Tensor>& parameters() const;

  /// What training has changed: the learning rates, and each parameter's step count and running
  /// averages, whose elements it shares. The other settings are the constructor's.
  virtual StateDict state_dict() const;
  /// Changes nothing if it throws.
  virtual void load_state_dict(const StateDict& state);

 protected:
  /// A tensor that is listed twice is kept once, so that a tied weight takes one step.
  Optimizer(const std::vector<Tensor>& parameters, double lr);
  void add_group(const std::vector<Tensor>& parameters, double lr);

 private:
  friend struct detail::OptimizerAccess;

  std::shared_ptr<detail::OptimizerState> state_;
};

}  // namespace optim
}  // namespace lockstep
