#pragma once

/// \file
/// `ShardedOptimizer`, which shards an optimizer's state over the ranks.

#include <concepts>
#include <utility>
#include <vector>

#include <lockstep/optim/adam.hpp>
#include <lockstep/optim/sgd.hpp>

namespace lockstep {

namespace detail {

/// Maps each of the library's optimizers to the type of its options.
template <class Inner>
struct OptionsOf;
template <>
struct OptionsOf<optim::SGD> {
  using Type = optim::SGDOptions;
};
template <>
struct OptionsOf<optim::Adam> {
  using Type = optim::AdamOptions;
};
template <>
struct OptionsOf<optim::AdamW> {
  using Type = optim::AdamWOptions;
};

/// The type that `Inner::add_param_group` takes.
template <class Inner, class Options>
struct GroupOptionsOf {
  using Type = Options;
};
template <class Inner, class Options>
  requires requires { typename Inner::GroupOptions; }
struct GroupOptionsOf<Inner, Options> {
  using Type = typename Inner::GroupOptions;
};

/// Remembers the whole parameters whose shards a `ShardedOptimizer` updates.
class WholeParameters {
 public:
  /// Remembers `parameters`, and returns this rank's shard of each.
  std::vector<Tensor> add(const std::vector<Tensor>& parameters);
  /// Clears the gradients of the whole parameters.
  void zero_grad() const;
  /// Throws unless the shards are still current and hold the fully reduced gradients.
  void require_ready_to_step() const;
  /// All-gathers the updated shards into the whole parameters, skipping those that have no
  /// gradient. This is a collective.
  void gather() const;

 private:
  std::vector<std::pair<Tensor, Tensor>> wholes_;  ///< Pairs of a whole parameter and its shard.
};

}  // namespace detail

namespace dist {

/// An optimizer that updates only this rank's shard of each parameter, and keeps running averages
/// only for that shard, as in ZeRO:
///
///     dist::DistributedDataParallel model(net, world, {.sharded = true});
///     dist::ShardedOptimizer<optim::AdamW> optimizer(net.parameters(), {.lr = 1e-3});
///
/// `Inner` must update each element independently and by the same rule, as SGD and Adam do. If it
/// is your own optimizer, also give `Options`, the type of its constructor's second argument. The
/// inherited `parameters()` returns the shards.
template <std::derived_from<optim::Optimizer> Inner,
          class Options = typename detail::OptionsOf<Inner>::Type>
class ShardedOptimizer : private detail::WholeParameters, public Inner {
 public:
  /// Constructs `Inner` on the shards of `parameters`. Throws unless each parameter is in a
  /// `FullySharded` module, or in a `DistributedDataParallel` that was made with `sharded` set.
  explicit ShardedOptimizer(const std::vector<Tensor>& parameters, const Options& options = {})
      : Inner(WholeParameters::add(parameters), options) {}

  /// Adds a parameter group with its own settings. Throws as the constructor does.
  void add_param_group(const std::vector<Tensor>& parameters,
                       const typename detail::GroupOptionsOf<Inner, Options>::Type& options) {
    Inner::add_param_group(WholeParameters::add(parameters), options);
  }

  /// Updates this rank's shards, and then all-gathers the parameters that are not in a
  /// `FullySharded` module. This is a collective. Throws if the last backward pass ran under
  /// `no_sync`, if a whole parameter was given a gradient, or if the module has been wrapped again.
  void step() override {
    WholeParameters::require_ready_to_step();
    Inner::step();
    WholeParameters::gather();
  }

  /// Clears the gradients of both the shards and the whole parameters.
  void zero_grad() override {
    WholeParameters::zero_grad();
    Inner::zero_grad();
  }

 private:
  const std::type_info& rule_type() const override { return typeid(Inner); }
};

}  // namespace dist
}  // namespace lockstep
