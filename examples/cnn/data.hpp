#pragma once

// Finds the training and test pictures, and the model that fits them.

#include "pictures.hpp"

namespace cnn {

struct Data {
  Spec spec;
  bool needs_new_head = false;  ///< Whether the model of --load has other classes than `spec`.
  Samples train = {};           ///< It is null with --evaluate.
  Samples test = {};
  std::int64_t commonest_class = 0;  ///< Among the training pictures, if there are any.

  std::string name = {};
  std::vector<std::string> notes = {};  ///< Lines that tell the user how the folders were read.
  std::string fingerprint = {};         ///< Lets a checkpoint tell that the pictures have changed.
};

/// Returns the model that --load, --model, --width and --size ask for. A new one has no classes.
Spec spec_for(const Flags& flags);

/// Reads IDX files, or lists folders of pictures. All ranks must call it.
Data load_data(const Flags& flags, const lockstep::dist::ProcessGroup& world);

}  // namespace cnn
