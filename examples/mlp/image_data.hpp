#pragma once

// Image data sets: folders of IDX files in MNIST's layout, and a generated set.

#include "array_data.hpp"

namespace mlp {

/// Returns Fashion-MNIST's folder, if that data set is installed.
std::optional<std::string> find_fashion_mnist();

/// Throws unless the folder has MNIST's four IDX files. It does not read them.
void require_images(const std::string& folder);
/// Reads the four files. Throws if their shapes or types do not fit each other.
ArraySet read_images(const std::string& folder);

/// Generates ten classes of 28x28 images. Each class is a random pattern, with enough noise added
/// that a model makes some mistakes.
ArraySet generate_images();

}  // namespace mlp
