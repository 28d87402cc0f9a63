#include "idx_images.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include <lockstep/data/idx.hpp>

#include "text.hpp"

namespace common {
namespace {

using namespace lockstep;
namespace fs = std::filesystem;

constexpr std::int64_t kMaxClasses = 1'000'000;

/// Finds a file by its name in MNIST. It may have a dot or a dash before "idx", and may be gzipped.
std::optional<fs::path> find_file(const fs::path& folder, const std::string& stem, int dims) {
  for (const char* separator : {"-", "."}) {
    for (const char* suffix : {"", ".gz"}) {
      fs::path path =
          folder / (stem + separator + "idx" + std::to_string(dims) + "-ubyte" + suffix);
      if (std::error_code error; fs::is_regular_file(path, error)) return path;
    }
  }
  return std::nullopt;
}

/// Returns the files of the training images, training labels, test images and test labels.
std::array<fs::path, 4> files_in(const fs::path& folder) {
  const auto require = [&](const std::string& stem, int dims) {
    if (const auto path = find_file(folder, stem, dims)) return *path;
    refuse(folder, "has no ", stem, "-idx", dims, "-ubyte, plain or .gz");
  };
  return {require("train-images", 3), require("train-labels", 1), require("t10k-images", 3),
          require("t10k-labels", 1)};
}

/// The folders in which to look for Fashion-MNIST. They must match those in ./run, which installs
/// it.
std::vector<fs::path> dataset_folders() {
  const auto variable = [](const char* name) -> std::string {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
  };
  if (const std::string chosen = variable("LOCKSTEP_DATASETS"); !chosen.empty()) return {chosen};
  const std::string data_home = variable("XDG_DATA_HOME");
  return {
      "/usr/share/datasets",
      fs::path(data_home.empty() ? variable("HOME") + "/.local/share" : data_home) / "datasets"};
}

LabelledImages read_split(const fs::path& image_file, const fs::path& label_file) {
  const Tensor images = data::load_idx(image_file);
  const Tensor labels = data::load_idx(label_file);
  if (images.dim() < 2 || images.numel() == 0) {
    refuse(image_file, "holds no images: its shape is ", images.shape());
  }
  if (labels.shape() != Shape{images.size(0)}) {
    refuse(label_file, "has shape ", labels.shape(), ", not one label for each of ", images.size(0),
           " images");
  }
  if (is_floating_point(labels.dtype())) refuse(label_file, "holds floats, not class numbers");
  const auto [least, most] = std::ranges::minmax(labels.to_vector<std::int64_t>());
  if (least < 0 || most >= kMaxClasses) {
    refuse(label_file, "has labels from ", least, " to ", most, "; they must lie from 0 to ",
           kMaxClasses - 1);
  }
  return {image_file, images, labels};
}

}  // namespace

std::optional<std::string> find_fashion_mnist() {
  for (const fs::path& folder : dataset_folders()) {
    if (std::error_code error; fs::exists(folder / "fashion-mnist", error)) {
      return folder / "fashion-mnist";
    }
  }
  return std::nullopt;
}

bool has_idx_images(const std::string& folder) {
  return find_file(folder, "train-images", 3) || find_file(folder, "t10k-images", 3);
}

void require_idx_images(const std::string& folder) { files_in(folder); }

IdxImages read_idx_images(const std::string& folder) {
  const auto [train_images, train_labels, test_images, test_labels] = files_in(folder);
  const LabelledImages train = read_split(train_images, train_labels);
  const LabelledImages test = read_split(test_images, test_labels);
  const Tensor first = train.images[0];
  if (test.images[0].shape() != first.shape() || test.images.dtype() != first.dtype()) {
    refuse(test_images, "has images of ", test.images.dtype(), " ", test.images[0].shape(),
           ", but the training images are ", first.dtype(), " ", first.shape());
  }
  return {train, test};
}

}  // namespace common
