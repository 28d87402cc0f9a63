#pragma once

// Image data sets: folders of IDX files in MNIST's layout, and a generated set.

#include "array_data.hpp"

namespace mlp {

/// Reads the folder as `common::read_idx_images` does.
ArraySet read_images(const std::string& folder);

/// Generates ten classes of 28x28 images. Each class is a random pattern, with enough noise added
/// that a model makes some mistakes.
ArraySet generate_images();

}  // namespace mlp
