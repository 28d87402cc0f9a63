#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/image_folder.hpp>
#include <lockstep/data/images/image_format.hpp>

namespace lockstep::data {

using namespace detail;

namespace {

namespace fs = std::filesystem;

enum class FileKind : std::uint8_t { Image, UnsupportedImage, Other };

/// Whether a file or folder is one that a tool or an operating system has left behind.
bool is_clutter(const std::string& name) {
  static const std::set<std::string> kNames{"__MACOSX",     "@eaDir",
                                            "lost+found",   "__pycache__",
                                            "$RECYCLE.BIN", "System Volume Information"};
  return name.starts_with('.') || kNames.contains(name);
}

/// Goes by a file's extension, or by its first bytes if it has none.
FileKind kind_of_file(const fs::path& file) {
  static const std::set<std::string> kSupported{".jfif", ".jpe", ".jpeg", ".jpg", ".png"};
  static const std::set<std::string> kUnsupported{".arw", ".avif", ".bmp", ".cr2",  ".cr3",  ".dcm",
                                                  ".dng", ".exr",  ".gif", ".heic", ".heif", ".jp2",
                                                  ".jxl", ".nef",  ".pbm", ".pgm",  ".ppm",  ".psd",
                                                  ".svg", ".tga",  ".tif", ".tiff", ".webp"};
  std::string extension = file.extension();
  if (extension.empty()) {
    const std::string_view format = image_format(os::InputFile("ImageFolder", file));
    if (format.empty()) return FileKind::Other;
    return format == "JPEG" || format == "PNG" ? FileKind::Image : FileKind::UnsupportedImage;
  }
  for (char& letter : extension) letter = static_cast<char>(std::tolower(std::uint8_t(letter)));
  if (kSupported.contains(extension)) return FileKind::Image;
  return kUnsupported.contains(extension) ? FileKind::UnsupportedImage : FileKind::Other;
}

/// The paths of what one folder holds. Each list is sorted.
struct FolderListing {
  std::vector<std::string> folders, images, unsupported;
};

FolderListing list_folder(const fs::path& folder) {
  FolderListing listing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& path = entry.path();
    if (is_clutter(path.filename())) continue;
    std::error_code broken;
    if (entry.is_directory(broken)) {
      listing.folders.push_back(path);
    } else if (entry.is_regular_file(broken)) {
      const FileKind kind = kind_of_file(path);
      if (kind == FileKind::Image) listing.images.push_back(path);
      if (kind == FileKind::UnsupportedImage) listing.unsupported.push_back(path);
    } else if (broken && (!path.has_extension() || kind_of_file(path) != FileKind::Other)) {
      fail("[ImageFolder] the link {} is broken: {}", quote(path.string()), broken.message());
    }
  }
  for (auto* paths : {&listing.folders, &listing.images, &listing.unsupported})
    std::ranges::sort(*paths);
  return listing;
}

/// Whether `folder` is `root` or a folder above it. A link to such a folder would lead to every
/// class.
bool leads_to_root(const fs::path& folder, const fs::path& root) {
  const fs::path above = fs::canonical(folder), below = fs::canonical(root);
  return std::ranges::mismatch(above, below).in1 == above.end();
}

/// Lists a class's folder and all those under it. Like torchvision, it orders the images by the
/// path of their folder, and then by their name.
FolderListing list_class(const std::string& top, const fs::path& root) {
  FolderListing all;
  std::set<fs::path> visited;
  // A subfolder's path sorts after its parent's, so taking the least one each time is in order.
  for (std::set<std::string> pending{top}; !pending.empty(); pending.erase(pending.begin())) {
    const fs::path folder = *pending.begin();
    if (leads_to_root(folder, root) || !visited.insert(fs::canonical(folder)).second) continue;
    const FolderListing own = list_folder(folder);
    pending.insert(own.folders.begin(), own.folders.end());
    all.folders.push_back(folder);
    all.images.insert(all.images.end(), own.images.begin(), own.images.end());
    all.unsupported.insert(all.unsupported.end(), own.unsupported.begin(), own.unsupported.end());
  }
  return all;
}

using ClassListings = std::map<std::string, FolderListing>;

/// Throws if the "classes" are the parts of a dataset that has been split.
void require_classes_not_splits(const ClassListings& found, const fs::path& root) {
  static const std::set<std::string> kSplits{"test", "train", "val", "valid", "validation"};
  const auto is_split = [](const auto& entry) { return kSplits.contains(entry.first); };
  if (!found.contains("train") || found.at("train").folders.size() == 1 ||
      !std::ranges::all_of(found, is_split))
    return;
  fail("[ImageFolder] {} holds the splits of a dataset, not its classes; open {}",
       quote(root.string()), quote((root / "train").string()));
}

}  // namespace

ImageFolder::ImageFolder(const fs::path& root, ImageFolderOptions options)
    : options_(std::move(options)) {
  ClassListings found;
  try {
    const FolderListing top = list_folder(root);
    skipped_ = top.images;
    skipped_.insert(skipped_.end(), top.unsupported.begin(), top.unsupported.end());
    for (const std::string& folder : top.folders) {
      if (!leads_to_root(folder, root))
        found[fs::path(folder).filename()] = list_class(folder, root);
    }
  } catch (const fs::filesystem_error& error) {
    fail("[ImageFolder] cannot list {}: {}", quote(error.path1().string()), error.code().message());
  }

  std::vector<std::string> unsupported, empty;
  for (const auto& [name, listing] : found) {
    unsupported.insert(unsupported.end(), listing.unsupported.begin(), listing.unsupported.end());
    if (listing.images.empty()) empty.push_back(name);
  }
  if (!unsupported.empty() && !options_.skip_unsupported) {
    fail(
        "[ImageFolder] only PNG and JPEG can be read; convert or remove {}, or set "
        "skip_unsupported",
        list_names(unsupported));
  }
  skipped_.insert(skipped_.end(), unsupported.begin(), unsupported.end());
  if (empty.size() == found.size()) {
    fail(
        "[ImageFolder] {} has no folder with images; they belong in a folder for each class, as in "
        "{}",
        quote(root.string()), quote((root / "cat/1.jpg").string()));
  }

  if (options_.classes.empty()) {
    require_classes_not_splits(found, root);
    if (!empty.empty() && !options_.allow_empty) {
      fail("[ImageFolder] {} has no images of {}; remove each empty folder, or set allow_empty",
           quote(root.string()), list_names(empty));
    }
    for (const auto& [name, listing] : found) options_.classes.push_back(name);
  }

  std::map<std::string, std::int64_t> labels;
  for (const std::string& name : classes()) {
    if (!labels.emplace(name, std::ssize(labels)).second)
      fail("[ImageFolder] the list of classes names {} twice", quote(name));
  }
  for (const auto& [name, listing] : found) {
    if (listing.images.empty()) continue;
    if (!labels.contains(name)) {
      fail("[ImageFolder] {} has images of {}, which is not one of the classes {}",
           quote(root.string()), quote(name), list_names(classes()));
    }
    files_.insert(files_.end(), listing.images.begin(), listing.images.end());
    targets_.resize(files_.size(), labels.at(name));
  }
}

ImageFolder::Sample ImageFolder::get(std::int64_t index) const {
  require_index("ImageFolder", index, size());
  const Tensor image = read_image(files_[index], options_.read);
  return {options_.transform ? options_.transform(image) : image,
          full({}, targets_[index], {.dtype = DType::Int64})};
}

}  // namespace lockstep::data
