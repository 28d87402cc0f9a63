#pragma once

// Folders of IDX files in MNIST's layout, such as that of Fashion-MNIST.

#include <optional>
#include <string>

#include <lockstep/autograd/tensor.hpp>

namespace common {

struct LabelledImages {
  std::string path;  ///< The file of the images, for error messages.
  lockstep::Tensor images;
  lockstep::Tensor labels;
};

struct IdxImages {
  LabelledImages train;
  LabelledImages test;
};

/// Returns Fashion-MNIST's folder, if that data set is installed.
std::optional<std::string> find_fashion_mnist();

/// Whether the folder has one of MNIST's two files of images.
bool has_idx_images(const std::string& folder);
/// Throws unless the folder has MNIST's four IDX files. It does not read them.
void require_idx_images(const std::string& folder);
/// Reads the four files. Throws if their shapes or types do not fit each other.
IdxImages read_idx_images(const std::string& folder);

}  // namespace common
