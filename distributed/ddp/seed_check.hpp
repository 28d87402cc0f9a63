#pragma once

// Finds out whether a wrapper's ranks have one seed, and if so keeps their generators in step.
// autograd/batch_noise.hpp relies on both. The functions that take a group are collectives.

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Compares the seeds of a new wrapper's ranks.
void compare_seeds(const dist::ProcessGroup& world);
/// Compares them again after a checkpoint has replaced them. `world` is the checkpoint's group,
/// which on a mesh holds the ranks of several wrappers.
void compare_restored_seeds(const dist::ProcessGroup& world);

/// Whether this rank asks for `check_generators` at the end of this backward.
bool generator_needs_check(bool has_rows);
/// Compares the seeds, and lets a rank without rows catch up with the others' generators. Throws a
/// `CollectiveError` if ranks with one seed have drawn other noise than one rank would.
void check_generators(bool has_rows, const dist::ProcessGroup& world);

}  // namespace lockstep::detail
