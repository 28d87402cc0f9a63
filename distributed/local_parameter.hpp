#pragma once

/// \file
/// `mark_local`, for parameters that are meant to differ between the ranks.

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::dist {

/// Says that each rank has its own values of a parameter or buffer, and returns it:
///
///     Tensor codes = add_parameter("codes", dist::mark_local(randn({own_samples, 8})));
///
/// `DistributedDataParallel` then neither copies it from rank 0, nor averages its gradient, nor
/// checks it for drift, whether it is in the wrapped module or not. Its shape may differ too. The
/// wrapper's `backward(loss, count)` gives it the gradient of the sum over this rank's items. A
/// `Checkpoint` stores every rank's values.
///
/// Call it on every rank. Throws if `tensor` is not a leaf, or is a parameter of a wrapped module.
Tensor mark_local(const Tensor& tensor);

}  // namespace lockstep::dist
