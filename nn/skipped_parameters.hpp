#pragma once

// Finds the parameters that were made under a `SkipInit` and never got values.
//
// Such a parameter holds NaN, which survives any copy, conversion or sharding, and cannot be taken
// for a result. These functions only add an error that names the cause.

#include <lockstep/nn/module.hpp>

namespace lockstep::detail {

/// Notes that `parameter` was registered under a `SkipInit`.
void expect_values(const Tensor& parameter);
/// Notes that `tensor` has been loaded, so that `require_values` need not look at it.
void note_values_loaded(const Tensor& tensor);
/// Throws if one of the module's own parameters is still expecting values, and holds a NaN.
void require_values(const nn::Module& module);

}  // namespace lockstep::detail
