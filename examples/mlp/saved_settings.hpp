#pragma once

// Stores a run's settings and its model's description in the checkpoint, and reads them back. A
// run therefore resumes as it began, even in a release that would choose differently.

#include <lockstep/distributed/checkpoint.hpp>

#include "../common/changeable_settings.hpp"
#include "flags.hpp"
#include "model.hpp"

namespace mlp {

/// The checkpoint's name for the training data's fingerprint.
inline constexpr const char* kDataFact = "the training data";

/// Adds the model's description, and the settings that older checkpoints lack.
void store_settings(lockstep::dist::Checkpoint& checkpoint, common::ChangeableSettings& settings,
                    const Flags& flags, ModelSpec spec);

/// Returns `flags`, with `saved` and `resumes_version_1` filled in from the checkpoint if there is
/// one. All ranks must call it, but only rank 0 reads the folder.
Flags with_checkpoint(Flags flags, const lockstep::dist::ProcessGroup& world);

/// Gives each setting that is not on the command line its saved value, and marks it as given.
void take_saved_settings(Flags& flags);
/// The features of the checkpoint's model. There are none unless a checkpoint of the same data, by
/// its `fingerprint`, has a description.
Features saved_features(const Flags& flags, const std::string& fingerprint);

}  // namespace mlp
