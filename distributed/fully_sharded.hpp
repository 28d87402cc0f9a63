#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <lockstep/distributed/process_group.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep {

namespace detail {

/// The part of FullySharded that does not depend on the module's type.
class FullyShardedBase : public nn::Layer {
 protected:
  FullyShardedBase(std::unique_ptr<nn::Module> module, const dist::ProcessGroup& world);

  /// Runs `forward`, which reads `inputs`, while the parameters are whole.
  Tensor with_whole_parameters(const std::vector<Tensor>& inputs,
                               const std::function<Tensor()>& forward);
  [[noreturn]] static void refuse_one_input();

  nn::Module* module_;

 private:
  std::vector<Tensor> shards_;
};

}  // namespace detail

namespace dist {

/// A module of which each rank keeps only a shard (ZeRO-3, FSDP). The parameters are gathered for
/// its forward, freed, and gathered again if its backward reads them. Wrap each layer or block as
/// it is made, and only one is ever whole:
///
///     net.append(dist::FullySharded(nn::Linear(4096, 4096), world));
///
/// Forward and backward are collective, so every rank must run them, on zero rows if need be.
/// Outside them, a parameter is this rank's flat shard. It adds nothing to the module's names.
template <std::derived_from<nn::Module> Inner>
class FullySharded : public detail::FullyShardedBase {
 public:
  /// Collective. The shards are cut from rank 0's values. FullySharded modules inside `module` go
  /// on gathering their own parameters.
  FullySharded(Inner module, const ProcessGroup& world)
      : FullyShardedBase(std::make_unique<Inner>(std::move(module)), world) {}

  /// Takes what the module's `forward` takes. That must return one tensor.
  template <class... Args>
  Tensor operator()(Args&&... args) {
    std::vector<Tensor> inputs;
    const auto note = [&inputs]<class T>(const T& argument) {
      if constexpr (std::same_as<T, Tensor>) inputs.push_back(argument);
    };
    (note(args), ...);
    return with_whole_parameters(inputs,
                                 [&] { return module().forward(std::forward<Args>(args)...); });
  }

  template <class... Args>
  Tensor forward(Args&&... args) {
    return (*this)(std::forward<Args>(args)...);
  }
  Tensor forward(const Tensor& input) override {
    if constexpr (requires { module().forward(input); }) {
      return (*this)(input);
    } else {
      refuse_one_input();
    }
  }

  Inner& module() const { return static_cast<Inner&>(*module_); }
};

}  // namespace dist
}  // namespace lockstep
