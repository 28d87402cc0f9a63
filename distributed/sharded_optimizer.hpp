#pragma once

#include <concepts>
#include <utility>
#include <vector>

#include <lockstep/optim/adam.hpp>
#include <lockstep/optim/sgd.hpp>

namespace lockstep {

namespace detail {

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

/// The parameters behind a ShardedOptimizer's shards.
class WholeParameters {
 public:
  /// Returns their shards.
  std::vector<Tensor> add(const std::vector<Tensor>& parameters);
  void zero_grad() const;
  void require_ready_to_step() const;
  /// Collective. Fills in the other ranks' shards of those that have a gradient.
  void gather() const;

 private:
  std::vector<std::pair<Tensor, Tensor>> wholes_;  ///< Each with its shard.
};

}  // namespace detail

namespace dist {

/// An optimizer that steps, and keeps its running averages for, only this rank's shard of each
/// parameter (ZeRO):
///
///     dist::DistributedDataParallel model(net, world, {.sharded = true});
///     dist::ShardedOptimizer<optim::AdamW> optimizer(net.parameters(), {.lr = 1e-3});
///
/// `Inner` must treat every element alike and by itself, as SGD and Adam do. For one of your own,
/// also name the type that its constructor takes after the parameters.
template <std::derived_from<optim::Optimizer> Inner,
          class Options = typename detail::OptionsOf<Inner>::Type>
class ShardedOptimizer : private detail::WholeParameters, public Inner {
 public:
  explicit ShardedOptimizer(const std::vector<Tensor>& parameters, const Options& options = {})
      : Inner(WholeParameters::add(parameters), options) {}

  void add_param_group(const std::vector<Tensor>& parameters, const Options& options) {
    Inner::add_param_group(WholeParameters::add(parameters), options);
  }

  /// Collective. Afterwards, parameters that are not in a FullySharded layer are whole again.
  void step() override {
    WholeParameters::require_ready_to_step();
    Inner::step();
    WholeParameters::gather();
  }

  void zero_grad() override {
    WholeParameters::zero_grad();
    Inner::zero_grad();
  }
};

}  // namespace dist
}  // namespace lockstep
