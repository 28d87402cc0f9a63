#pragma once

// Checks that the ranks use every sample once.
//
// Each gradient bucket already carries the id of the current batch. The checks here need more than
// that, and so a collective of their own. It runs only in a step in which some rank asks for it.

#include <vector>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Sums `counts` over the ranks at the end of backward, and then runs the checks that any rank has
/// asked for, here and in seed_check.hpp. `items` is the number of items in this rank's losses, or
/// 0 if that is unknown. If a check fails, every rank throws the same `CollectiveError`.
std::vector<double> sum_counts_and_check_batches(std::vector<double> counts, std::uint64_t tag,
                                                 double items, const dist::ProcessGroup& world);

}  // namespace lockstep::detail
