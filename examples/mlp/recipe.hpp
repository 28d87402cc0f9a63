#pragma once

// Chooses the features and the settings that the user did not give. docs/recipe.md has the rules.

#include "data.hpp"
#include "flags.hpp"

namespace mlp {

/// A run with every setting decided. All ranks reach the same plan, whatever their number.
struct Plan {
  Flags flags;
  Data data;                ///< Its batches are the model's inputs.
  std::string fingerprint;  ///< Identifies the training data in a checkpoint.
  bool huber_loss = false;  ///< Whether the label has so heavy a tail that it needs Huber's loss.

  // These are rows of `data.train`. Both are empty if there is no validation split.
  std::vector<std::int64_t> training_rows = {};
  std::vector<std::int64_t> validation_rows = {};
};

/// Completes the `flags` and the `data` that was loaded with them. What a saved model or a
/// checkpoint has settled is not chosen again. Throws if the data is too small for the flags.
Plan make_plan(const Flags& flags, const Data& data);

}  // namespace mlp
