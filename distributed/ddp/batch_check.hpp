#pragma once

// Checks that the ranks use every sample once.
//
// Each gradient bucket already carries the id of the current batch. The checks here need more than
// that, and so a collective of their own. It runs only in a step in which some rank asks for it.

#include <vector>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Sums `counts` over the ranks at the end of backward, and then runs the checks that any rank has
/// asked for, here and in seed_check.hpp. `slices_batch` says that the program trains on only a
/// part of the batch. If a check fails, every rank throws the same `CollectiveError`.
std::vector<double> sum_counts_and_check_batches(std::vector<double> counts, std::uint64_t tag,
                                                 bool slices_batch,
                                                 const dist::ProcessGroup& world);

}  // namespace lockstep::detail
