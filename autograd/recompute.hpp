#pragma once

/// \file
/// Trading time for activation memory.

#include <concepts>
#include <functional>
#include <utility>
#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

namespace detail {

using TensorFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;
/// The part of `recompute` that does not depend on the function's type.
std::vector<Tensor> run_recomputed(TensorFunction function, const std::vector<Tensor>& inputs);

/// Whether this thread is running a function for the second time, in backward. A layer that updates
/// state in forward, such as running statistics, leaves it alone then.
bool is_recomputing();

}  // namespace detail

/// Returns `function(inputs...)`, but keeps none of the values that its ops would save for
/// backward. Backward runs the function again to get them. This is also known as activation
/// checkpointing.
///
///     x = recompute([this](const Tensor& h) { return block(h); }, x);
///
/// The gradients have the same bits as without it, and reach the parameters that the function
/// captures too. The second run has the autocast setting, the batch, the dropout masks and the
/// random numbers of the first, and does not update running statistics again.
///
/// The function must return a `Tensor` or a `std::vector<Tensor>`. It is kept until backward, so it
/// must capture local variables by value. Backward throws if an input has been changed in place, or
/// if the second run does other ops or gives another result. A GPU reports another result later,
/// when a value is next read from it.
template <class Function, std::same_as<Tensor>... Inputs>
auto recompute(Function function, const Inputs&... inputs) {
  constexpr bool kReturnsOne = std::same_as<std::decay_t<decltype(function(inputs...))>, Tensor>;
  const auto with_list = [&]<std::size_t... I>(std::index_sequence<I...> /*positions*/) {
    return [call = std::move(function)]([[maybe_unused]] const std::vector<Tensor>& list) mutable {
      return std::vector<Tensor>{call(list[I]...)};
    };
  };
  std::vector<Tensor> results =
      detail::run_recomputed(with_list(std::index_sequence_for<Inputs...>()), {inputs...});
  if constexpr (kReturnsOne) {
    return results[0];
  } else {
    return results;
  }
}

}  // namespace lockstep
