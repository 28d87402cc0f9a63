#pragma once

/// \file
/// `Optimizer`, the base class of all optimizers.

#include <memory>
#include <string>
#include <typeinfo>
#include <vector>

#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

namespace detail {
struct OptimizerState;
struct OptimizerAccess;
}  // namespace detail

/// Optimizers, learning rate schedules and gradient clipping.
namespace optim {

/// The base class of optimizers, which update parameters in place from their gradients. The
/// parameters are divided into groups, numbered from 0, and each group has its own settings. To
/// write an optimizer, derive from this class and override `step`. If a step changes members of
/// your class, also override `state_dict` and `load_state_dict`.
class Optimizer {
 public:
  /// Takes over the other optimizer's state. Its schedules follow it.
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(Optimizer&&) = delete;
  /// Leaves the parameters and their gradients as they are.
  virtual ~Optimizer();

  /// Updates every parameter whose gradient is defined, and skips the others.
  ///
  /// The library's optimizers throw if such a parameter is bfloat16, if the last backward pass ran
  /// under `no_sync`, or if the gradients are sharded and so need a `dist::ShardedOptimizer`.
  virtual void step() = 0;
  /// Clears the gradients. They become undefined rather than 0, which saves a pass over memory.
  ///
  /// This, `lr` and `parameters` throw on finding that a gradient has gone to a shard, where a
  /// derived class's `step` would miss it. That needs a `dist::ShardedOptimizer`.
  virtual void zero_grad();

  /// Returns the number of parameter groups.
  std::size_t num_groups() const;
  /// Returns the learning rate of `group`. Throws if there is no such group.
  double lr(std::size_t group = 0) const;
  /// Sets the learning rate of all groups. Throws if `lr` is negative or not finite.
  void set_lr(double lr);
  /// Sets the learning rate of one group. Also throws if there is no such group.
  void set_lr(double lr, std::size_t group);

  /// Returns the parameters of all groups, in the order they were added.
  const std::vector<Tensor>& parameters() const;

  /// Returns the state that training changes: each group's learning rate, and each parameter's step
  /// count and running averages. The averages are shared, not copied. Other settings, such as the
  /// momentum, are not included.
  virtual StateDict state_dict() const;
  /// Restores a state from `state_dict`. Throws if its names or shapes do not fit this optimizer,
  /// and then changes nothing.
  virtual void load_state_dict(const StateDict& state);

 protected:
  /// Makes `parameters` the first group. Throws if the list is empty, and as `add_group` does.
  Optimizer(const std::vector<Tensor>& parameters, double lr);
  /// Adds a parameter group. A tensor that is listed twice is kept once, so that a tied weight is
  /// updated once per step. Throws if `lr` is negative or not finite, or if a parameter is not a
  /// floating-point leaf or is in another group.
  void add_group(const std::vector<Tensor>& parameters, double lr);

 private:
  friend struct detail::OptimizerAccess;

  /// Returns the class that implements the update rule.
  virtual const std::type_info& rule_type() const { return typeid(*this); }

  std::shared_ptr<detail::OptimizerState> state_;
};

}  // namespace optim
}  // namespace lockstep
