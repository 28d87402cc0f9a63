#pragma once

/// \file
/// A dataset of image files, with a folder for each class.

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <lockstep/data/dataset.hpp>
#include <lockstep/data/image.hpp>

namespace lockstep::data {

/// The options of an `ImageFolder`.
struct ImageFolderOptions {
  /// Changes each image, for example with the functions of transforms.hpp. It must be safe to call
  /// from several threads.
  std::function<Tensor(const Tensor&)> transform = {};
  /// The names of the classes, in the order of their labels. By default they are the sorted names
  /// of the folders. Give a validation set the training set's, so that it may lack some of them.
  std::vector<std::string> classes = {};
  /// Accept a class whose folder has no images. This is implied if `classes` is given.
  bool allow_empty = false;
  /// Leave out images in formats that cannot be read, such as WebP and HEIC, instead of throwing.
  bool skip_unsupported = false;
  /// How each file is read.
  ReadImageOptions read = {};
};

/// The PNG and JPEG files under `root/CLASS/`, at any depth, in torchvision's order. A sample is an
/// image as `read_image` returns it, and its class as an int64 scalar.
///
/// Hidden files and folders, `__MACOSX` and files that are not images are ignored. Symbolic links
/// are followed, but a class visits no folder twice.
class ImageFolder : public Dataset<2> {
 public:
  /// Lists the files, but decodes none. Throws if there are no images, if a folder cannot be read
  /// or a link is broken, or if a class or a file is one that the options do not accept.
  explicit ImageFolder(const std::filesystem::path& root, ImageFolderOptions options = {});

  /// The number of images.
  std::int64_t size() const override { return std::ssize(files_); }
  /// Reads and transforms image `index`. Throws if it is out of range, or as `read_image` does.
  Sample get(std::int64_t index) const override;

  /// The names of the classes. A label is an index into this list.
  const std::vector<std::string>& classes() const { return options_.classes; }
  /// The path of each sample's file.
  const std::vector<std::string>& files() const { return files_; }
  /// The label of each sample.
  const std::vector<std::int64_t>& targets() const { return targets_; }
  /// The images that were left out: those that lie directly in `root` and so have no class, and
  /// those that `skip_unsupported` applies to.
  const std::vector<std::string>& skipped() const { return skipped_; }

 private:
  ImageFolderOptions options_;
  std::vector<std::string> files_;
  std::vector<std::int64_t> targets_;
  std::vector<std::string> skipped_;
};

}  // namespace lockstep::data
