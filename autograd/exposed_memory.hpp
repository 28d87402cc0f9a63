#pragma once

// Memory that the program can reach through a plain pointer, from `from_blob`, `data` or `span`.
//
// Backward notices an op's write to a saved value by the storage's version. A write through a
// pointer changes no version, so backward must not rely on such memory at all:
//
// - A value that is saved after its storage was exposed to writes is saved as a copy.
// - If values were saved before, the storage is copied at the moment that it is exposed. Backward
//   reads them from that snapshot, which is freed with the last of them.

#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// Returns a copy of `array` to save in its place. It keeps the strides, unless they leave gaps.
Array private_copy(const Array& array);

/// Replaces a gradient that the program has returned by a copy, if the program could still write to
/// it while it waits for its node.
void protect_from_pointers(Tensor& gradient);

/// Throws if `from_blob` has made the array read-only.
void require_not_read_only(const char* op, const Array& array);

}  // namespace lockstep::detail
