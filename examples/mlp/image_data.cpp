#include "image_data.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include <lockstep/lockstep.hpp>

#include "flags.hpp"

namespace mlp {
namespace {

using namespace lockstep;
namespace fs = std::filesystem;

constexpr const char* kGenerated = "generated";
constexpr std::int64_t kMostClasses = 1'000'000;

template <class... Parts>
[[noreturn]] void refuse(const fs::path& path, const Parts&... parts) {
  std::ostringstream text;
  ((text << in_quotes(path) << ' ') << ... << parts);
  throw std::runtime_error(text.str());
}

/// Takes MNIST's names, with a dot or a dash before "idx", gzipped or not.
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

DataSource files_in(const fs::path& folder) {
  std::error_code error;
  if (!fs::exists(folder, error)) refuse(folder, "does not exist");
  if (!fs::is_directory(folder, error)) refuse(folder, "is not a folder of MNIST-style IDX files");
  const auto require = [&](const std::string& stem, int dims) {
    if (const auto path = find_file(folder, stem, dims)) return *path;
    refuse(folder, "has no ", stem, "-idx", dims, "-ubyte, plain or .gz");
  };
  return {in_quotes(folder), std::array{require("train-images", 3), require("train-labels", 1),
                                        require("t10k-images", 3), require("t10k-labels", 1)}};
}

/// The same folders as in ./run, which puts the data set there.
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

struct Split {
  Tensor images;
  Tensor labels;
  std::int64_t classes = 0;
};

Split read_split(const fs::path& image_file, const fs::path& label_file) {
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
  if (least < 0 || most >= kMostClasses) {
    refuse(label_file, "has labels from ", least, " to ", most, "; they must lie from 0 to ",
           kMostClasses - 1);
  }
  return {images, labels, most + 1};
}

/// Ten classes of 28x28 images: each a random pattern, under enough noise to cause mistakes.
Data generate(const std::string& description) {
  constexpr std::int64_t kClasses = 10;
  constexpr std::int64_t kPixels = 784;
  manual_seed(2026);
  const Tensor patterns = rand({kClasses, kPixels}) * 30;
  const auto make = [&](std::int64_t per_class) {
    const Tensor images = zeros({per_class, kClasses, kPixels}, {.dtype = DType::UInt8});
    for (std::int64_t i = 0; i < per_class; ++i) {
      images[i].copy_(patterns + rand({kClasses, kPixels}).square().square() * 225);
    }
    return Images(images.flatten(0, 1), arange(kClasses).expand({per_class, -1}).flatten());
  };
  return {description, make(1000), make(200), kPixels, kClasses};
}

}  // namespace

Images::Images(const Tensor& images, const Tensor& labels)
    : stored_(images.flatten(1), labels.to(DType::Int64)) {}

Images::Sample Images::scaled(const Sample& stored) {
  const auto& [pixels, labels] = stored;
  return {pixels.dtype() == DType::UInt8 ? pixels / 255 : pixels.to(DType::Float32), labels};
}

DataSource find_data(const std::string& flag) {
  if (flag == kGenerated) return {"a generated set", {}};
  if (!flag.empty()) return files_in(flag);
  for (const fs::path& folder : dataset_folders()) {
    if (std::error_code error; fs::exists(folder / "fashion-mnist", error)) {
      DataSource source = files_in(folder / "fashion-mnist");
      source.description = "Fashion-MNIST in " + source.description;
      return source;
    }
  }
  return {"a generated set, because Fashion-MNIST is not installed", {}};
}

Data load_data(const DataSource& source) {
  if (!source.files) return generate(source.description);
  const auto& [train_images, train_labels, test_images, test_labels] = *source.files;
  const Split train = read_split(train_images, train_labels);
  const Split test = read_split(test_images, test_labels);
  const Tensor first = train.images[0];
  if (test.images[0].shape() != first.shape() || test.images.dtype() != first.dtype()) {
    refuse(test_images, "has images of ", test.images.dtype(), " ", test.images[0].shape(),
           ", but the training images are ", first.dtype(), " ", first.shape());
  }
  return {source.description, Images(train.images, train.labels), Images(test.images, test.labels),
          first.numel(), std::max(train.classes, test.classes)};
}

}  // namespace mlp
