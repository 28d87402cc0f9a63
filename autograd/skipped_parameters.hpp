#pragma once

// Finds the parameters that were made under an `nn::SkipInit` and never got values.
//
// Such a parameter holds NaN, which survives any copy, conversion or sharding, and cannot be taken
// for a result. These functions only add an error that names the cause.

#include <string>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::detail {

/// Notes that `parameter` was registered as `name` under a `SkipInit`.
void expect_values(const std::string& name, const Tensor& parameter);
/// Notes that `tensor` has been loaded, so that `require_values` need not look at it.
void note_values_loaded(const Tensor& tensor);
/// Throws if `tensor` still expects values, and holds a NaN. Layers and recorded ops call this.
void require_values(const Tensor& tensor);

}  // namespace lockstep::detail
