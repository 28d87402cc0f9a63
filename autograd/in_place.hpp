#pragma once

// Writing to a tensor in place, in a way that autograd notices. in_place.cpp explains how.

#include <lockstep/autograd/graph.hpp>

namespace lockstep::detail {

/// Returns the elements of a tensor that `op` is about to overwrite without recording it, as
/// optimizers and collectives do. It raises the version, so that backward notices the change.
const Array& writable(const char* op, const Tensor& tensor);

/// Returns whether a write to `target` must be recorded. `source` is null for a number.
bool must_record_write(const char* op, const Tensor& target, const Tensor* source);

/// Overwrites `target` with `source`, broadcast and converted. The write is recorded if need be.
void assign(const char* op, const Tensor& target, const Tensor& source);

/// Marks `view` as a view of `source`, so that it follows later writes to their shared elements.
void link_view(const Tensor& view, const Tensor& source);

/// Gives a view a new node, after a recorded write to its base.
void follow_base(TensorImpl& view);

}  // namespace lockstep::detail
