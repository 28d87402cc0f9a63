#pragma once

#include "array_data.hpp"

namespace mlp {

/// The folder, if the data set is installed.
std::optional<std::string> find_fashion_mnist();

/// Checks, without reading them, that the folder has MNIST's four IDX files.
void require_images(const std::string& folder);
ArraySet read_images(const std::string& folder);

/// Ten classes of 28x28 images: each a random pattern, under enough noise to cause mistakes.
ArraySet generate_images();

}  // namespace mlp
