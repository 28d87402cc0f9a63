#pragma once

// Finds the parameters that were made under an `nn::SkipInit` and never got values.
//
// Such a parameter holds NaN, which survives any copy, conversion or sharding, and cannot be taken
// for a result. These functions only add an error that names the cause. A state dict's handle to
// such a parameter, a copy of that, and a buffer that was skipped have the flag `may_lack_values`.

#include <string>

#include <lockstep/autograd/state_dict.hpp>

namespace lockstep::detail {

/// Notes that `parameter` was registered as `name` under a `SkipInit`.
void expect_values(const std::string& name, const Tensor& parameter);
/// Notes that `tensor` has been loaded, so that `require_values` need not look at it.
void note_values_loaded(const Tensor& tensor);
/// Throws if `tensor` still expects values, and holds a NaN. Layers and recorded ops call this.
void require_values(const Tensor& tensor);

/// Notes that `copy` has the elements of `source`, which may never have got values.
void note_values_copied(const Tensor& copy, const Tensor& source);
/// Returns whether `tensor` holds the NaN that a `SkipInit` has left.
bool lacks_values(const Tensor& tensor);
/// Throws if one of the tensors does. Call it before `op` saves them.
void require_values_to_save(const char* op, const StateDict& tensors);

}  // namespace lockstep::detail
