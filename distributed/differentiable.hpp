#pragma once

// Collectives that autograd records, to build split layers from.
//
// The group's ranks work out one loss together, and each ends up with all of it. A tensor on the
// way is one of three things: the same on all ranks (whole), a slice on each (split), or a term of
// a sum on each (partial). Each function turns one into another, and its backward is another one of
// them. All ranks must run both, in the same order.

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::dist::differentiable {

using CallSite = ProcessGroup::CallSite;

/// Where a whole tensor enters work that differs by rank. Forward does nothing; backward
/// all-reduces.
Tensor replicate(const Tensor& whole, const ProcessGroup& group,
                 CallSite site = CallSite::current());
/// Partial to whole. Backward does nothing.
Tensor all_reduce(const Tensor& partial, const ProcessGroup& group,
                  CallSite site = CallSite::current());

/// Whole to split. The first ranks get what is left over. Backward all-gathers.
Tensor split(const Tensor& whole, std::int64_t dim, const ProcessGroup& group,
             CallSite site = CallSite::current());
/// Split to whole; the slices' lengths may differ. Backward keeps this rank's slice.
Tensor all_gather(const Tensor& slice, std::int64_t dim, const ProcessGroup& group,
                  CallSite site = CallSite::current());

/// Partial to split, with half the bytes of an all-reduce. Backward all-gathers.
Tensor reduce_scatter(const Tensor& partial, std::int64_t dim, const ProcessGroup& group,
                      CallSite site = CallSite::current());

}  // namespace lockstep::dist::differentiable
