#pragma once

// What happens around a layer's `forward`.

#include <lockstep/autograd/skipped_parameters.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/nn/module.hpp>
#include <lockstep/nn/stale_modules.hpp>

namespace lockstep::detail {

/// Throws the exception that is being handled again. If it is a plain Error, it first gets the path
/// of `layer`. So an error names the innermost layer that has a path.
[[noreturn]] void rethrow_with_path(const nn::Module& layer);

/// Returns `forward()`, which computes the output of `layer`.
template <class Forward>
Tensor call_layer(const nn::Module& layer, const Forward& forward) {
  try {
    for (const auto& [name, tensor] : ModuleAccess::own_parameters(layer)) {
      require_up_to_date("forward", name, tensor);
      require_values(tensor);
    }
    return forward();
  } catch (const Error&) {
    rethrow_with_path(layer);
  }
}

}  // namespace lockstep::detail
