#pragma once

/// \file
/// Collectives that autograd records, from which tensor-parallel layers are built.

#include <lockstep/distributed/process_group.hpp>

/// Differentiable collectives.
///
/// The ranks of a group compute one loss together, and each ends up with the same value of it.
/// Every tensor on the way is in one of three states. A *whole* tensor is the same on all ranks. A
/// *split* tensor has a different slice on each rank. A *partial* tensor has one term on each rank,
/// and its true value is their sum.
///
/// On the ranks of a `DistributedDataParallel`, each rank has a loss of its own instead. Backward
/// then adds up the ranks' gradients of a whole tensor by itself, so a loss that gathers the global
/// batch gets the gradient that one rank would.
///
/// Each function converts one state to another. All ranks must call the same functions in the same
/// order, and all must run backward. The functions throw `Error` if `dim` is out of range, and
/// `CollectiveError` if a collective finds that the ranks disagree.
namespace lockstep::dist::differentiable {

/// The caller's place in the source, which error messages show. Leave it at its default.
using CallSite = ProcessGroup::CallSite;

/// Marks the point where a whole tensor enters a computation that differs by rank. Forward leaves
/// the values unchanged. Backward all-reduces the gradient, because each rank computes only one
/// term of it.
Tensor replicate(const Tensor& whole, const ProcessGroup& group,
                 CallSite site = CallSite::current());
/// Sums a partial tensor over the ranks, which makes it whole. Backward passes the gradient on
/// unchanged.
Tensor all_reduce(const Tensor& partial, const ProcessGroup& group,
                  CallSite site = CallSite::current());

/// Returns this rank's slice of a whole tensor along `dim`. If the size does not divide evenly, the
/// first ranks get one more each. Backward all-gathers the gradient.
Tensor split(const Tensor& whole, std::int64_t dim, const ProcessGroup& group,
             CallSite site = CallSite::current());
/// Concatenates the ranks' slices along `dim` in rank order, which makes the tensor whole. Their
/// sizes along `dim` may differ. Backward keeps this rank's slice of the gradient.
Tensor all_gather(const Tensor& slice, std::int64_t dim, const ProcessGroup& group,
                  CallSite site = CallSite::current());

/// Sums a partial tensor over the ranks and returns this rank's slice along `dim`. It equals
/// `all_reduce` followed by `split`, but moves half as many bytes. Backward all-gathers the
/// gradient.
Tensor reduce_scatter(const Tensor& partial, std::int64_t dim, const ProcessGroup& group,
                      CallSite site = CallSite::current());

}  // namespace lockstep::dist::differentiable
