#pragma once

// Finds state that a resumed run would need, and that a checkpoint would not hold.

#include <lockstep/distributed/checkpoint/tracked_state.hpp>

namespace lockstep::detail {

/// Throws if a tracked parameter is in the middle of an accumulation, whose gradients are not
/// saved.
void require_no_accumulation(const TrackedObjects& objects, const TrackedTensors& tensors);

/// Throws if a tracked optimizer trains both tracked parameters and one that `state` lacks.
void require_parameters_saved(const TrackedObjects& objects, const TrackedTensors& tensors,
                              const StateDict& state);

/// Throws if the program leaves its epochs early without `end_epoch`, so that a resumed run would
/// go on inside an epoch that is over. `saved` has the loaders' positions at the last save.
void require_epochs_ended(const TrackedObjects& objects,
                          const std::map<std::string, data::LoaderPosition>& saved);

/// Returns the kinds of the tracked tensors' optimizers, schedules and moving averages that have
/// state and are not being saved. If the program `resumes`, it throws for those that it cannot do
/// without.
std::string left_out_of_save(const TrackedObjects& objects, const TrackedTensors& tensors,
                             bool resumes);
/// After a restore, makes the untracked objects of the kinds in `left_out` refuse to step.
void mark_lost(const TrackedObjects& objects, const TrackedTensors& tensors,
               const std::string& left_out);

}  // namespace lockstep::detail
