#pragma once

/// \file
/// `FullySharded`, which shards a module's parameters over the ranks.

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <lockstep/distributed/process_group.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep {

namespace dist {

/// Options for the constructor of `FullySharded`. They must be the same on all ranks.
struct FullyShardedOptions {
  /// If true, the module's parameters are gathered while the module before it computes, and its
  /// gradients are reduce-scattered while backward goes on. That changes no result. It takes more
  /// memory: up to about 2.5 times the size of the largest wrapped module's parameters.
  bool overlap = true;
};

}  // namespace dist

namespace detail {

struct ShardedParameter;

/// The part of FullySharded that does not depend on the module's type.
class FullyShardedBase : public nn::Layer {
 protected:
  FullyShardedBase(std::unique_ptr<nn::Module> module, const dist::ProcessGroup& world,
                   const dist::FullyShardedOptions& options);

  /// Gathers the parameters, calls `forward` and frees them again.
  Tensor with_whole_parameters(const std::function<Tensor()>& forward);
  /// Throws the error for a module whose `forward` cannot take a single tensor.
  [[noreturn]] static void refuse_one_input();

  nn::Module* module_;

 private:
  std::vector<std::shared_ptr<ShardedParameter>> shards_;
};

}  // namespace detail

namespace dist {

/// Wraps a module so that each rank keeps only a shard of its parameters, as in ZeRO-3 and FSDP.
/// The parameters are all-gathered for forward and then freed. Backward gathers them again if it
/// needs them, and reduce-scatters their gradients.
///
/// Wrap each layer or block as you construct it, so that only one is whole at any time:
///
///     net.append(dist::FullySharded(nn::Linear(4096, 4096), world));
///
/// Forward and backward are collectives, so every rank must run them, even on a batch with no rows.
/// Outside them, each parameter is this rank's shard, of shape [1, ..., 1, elements]. Backward
/// throws if the loss was computed from such a shard; use `unshard` for that. The wrapper does not
/// change the parameters' names.
template <std::derived_from<nn::Module> Inner>
class FullySharded : public detail::FullyShardedBase {
 public:
  /// Takes over `module` and shards rank 0's values over `world`. This is a collective. Any
  /// `FullySharded` inside `module` keeps gathering its own parameters.
  ///
  /// Throws if the ranks' parameters differ in name, shape or dtype, or if a parameter is already
  /// spread over ranks and `world` is not the group of its replicas.
  FullySharded(Inner module, const ProcessGroup& world, const FullyShardedOptions& options = {})
      : FullyShardedBase(std::make_unique<Inner>(std::move(module)), world, options) {}

  /// Gathers the parameters and passes `args` to the module's `forward`, which must return one
  /// tensor. Throws if `forward` changes a parameter in place.
  template <class... Args>
  Tensor operator()(Args&&... args) {
    return with_whole_parameters([&] { return module().forward(std::forward<Args>(args)...); });
  }

  /// Does the same as `operator()`.
  template <class... Args>
  Tensor forward(Args&&... args) {
    return (*this)(std::forward<Args>(args)...);
  }
  /// Does the same for one tensor, which lets the wrapper be a layer of an `nn::Sequential`. Throws
  /// if the module's `forward` cannot take a single tensor.
  Tensor forward(const Tensor& input) override {
    if constexpr (requires { module().forward(input); }) {
      return (*this)(input);
    } else {
      refuse_one_input();
    }
  }

  /// Returns the wrapped module. Do not call its `forward` directly, since its parameters are
  /// shards.
  Inner& module() const { return static_cast<Inner&>(*module_); }
};

/// Gathers a parameter of a `FullySharded` module, for a use outside that module's forward, such as
/// a penalty in the loss. Backward reduce-scatters its gradient. Both are collectives. Any other
/// tensor is returned as it is.
Tensor unshard(const Tensor& parameter);

}  // namespace dist
}  // namespace lockstep
