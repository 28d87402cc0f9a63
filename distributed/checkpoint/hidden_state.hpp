#pragma once

// Finds out whether a user's optimizer keeps state that a checkpoint lacks. C++ cannot list the
// members of a class, or tell the constant ones from the others. So the optimizer takes a trial
// step, everything that the checkpoint tracks is put back, and it takes the same step again.

#include <lockstep/distributed/checkpoint/tracked_state.hpp>

namespace lockstep::detail {

/// Tries each tracked optimizer whose class is the user's and adds nothing to `state_dict`. If the
/// program `resumes`, it also tries the untracked ones. Throws if the two steps differ. This is a
/// collective if an optimizer's `step` is one.
void require_no_hidden_state(const TrackedObjects& objects, const TrackedTensors& tensors,
                             bool resumes);

}  // namespace lockstep::detail
