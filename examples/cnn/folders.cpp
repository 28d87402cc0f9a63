#include "folders.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <utility>

namespace cnn {
namespace {

namespace fs = std::filesystem;
using common::concat;
using common::in_quotes;
using lockstep::data::ImageFolder;

/// Returns the folders in `folder`, by their names in lower case.
std::map<std::string, fs::path> subfolders_of(const fs::path& folder) {
  std::map<std::string, fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (std::error_code is_broken; entry.is_directory(is_broken) && !is_hidden(entry))
      found[lower_case(entry.path().filename())] = entry;
  }
  return found;
}

/// Returns the folders to train on and to test on. The second is empty if `root` has none.
std::pair<fs::path, fs::path> parts_of(const fs::path& root) {
  const std::map<std::string, fs::path> parts = subfolders_of(root);
  // A folder named "train" may also be a class of vehicles, and a "test" folder may have no labels.
  const auto has_classes = [&](const char* name) {
    return parts.contains(name) && !subfolders_of(parts.at(name)).empty();
  };
  if (!has_classes("train")) return {root, {}};
  for (const char* name : {"val", "valid", "validation", "test"}) {
    if (has_classes(name)) return {parts.at("train"), parts.at(name)};
  }
  return {parts.size() == 1 || parts.contains("test") ? parts.at("train") : root, {}};
}

Selection all_in(const fs::path& root, const std::vector<std::string>& classes,
                 const lockstep::data::ReadImageOptions& read, std::vector<std::string>& notes) {
  const auto folder = std::make_shared<const ImageFolder>(
      root, lockstep::data::ImageFolderOptions{
                .classes = classes, .allow_empty = true, .skip_unsupported = true, .read = read});
  Selection all{folder, std::vector<std::int64_t>(folder->size())};
  std::iota(all.indices.begin(), all.indices.end(), 0);
  std::vector<std::string> skipped;
  for (const fs::path file : folder->skipped()) skipped.push_back(file.lexically_relative(root));
  if (!skipped.empty())
    notes.push_back("left out for having no class, or not being PNG or JPEG: " +
                    common::listed(skipped));
  for (std::size_t i = 0; classes.empty() && i < folder->classes().size(); ++i) {
    if (!std::ranges::binary_search(folder->targets(), static_cast<std::int64_t>(i))) {
      common::refuse(root / folder->classes()[i],
                     "has no PNG or JPEG pictures; add some, or remove the folder");
    }
  }
  return all;
}

/// Moves `share` of each class out of `train`, but never all of it. The choice depends on the
/// files' names and not on --seed, so a later run on this folder holds out the same pictures.
Selection hold_out(Selection& train, double share) {
  const ImageFolder& folder = *train.folder;
  std::vector<std::vector<std::pair<std::uint64_t, std::int64_t>>> classes(folder.classes().size());
  for (const std::int64_t i : std::exchange(train.indices, {})) {
    // Names such as 11.jpg and 12.jpg have similar hashes, which the generator scatters.
    std::mt19937_64 generator(hash_of(fs::path(folder.files()[i]).filename().string()));
    classes[folder.targets()[i]].emplace_back(generator(), i);
  }
  Selection test{train.folder, {}};
  for (auto& pictures : classes) {
    std::ranges::sort(pictures);
    const std::int64_t count = std::ssize(pictures);
    const std::int64_t wanted = std::max<std::int64_t>(std::llround(share * count), 1);
    for (std::int64_t i = 0; i < count; ++i)
      (i < std::min(wanted, count - 1) ? test : train).indices.push_back(pictures[i].second);
  }
  return test;
}

/// Only the last part of a path is shown, because a report gets passed on.
std::string short_name(const fs::path& folder) {
  return in_quotes(fs::canonical(folder).filename().string());
}

}  // namespace

std::vector<std::int64_t> Selection::labels() const {
  std::vector<std::int64_t> found;
  found.reserve(indices.size());
  for (const std::int64_t i : indices) found.push_back(folder->targets()[i]);
  return found;
}

std::string Selection::fingerprint() const {
  std::uint64_t checksum = 0;
  for (const std::int64_t i : indices) {
    const fs::path file = folder->files()[i];
    checksum = hash_of(concat(checksum, folder->classes()[folder->targets()[i]], file.filename(),
                              fs::file_size(file)));
  }
  return concat(indices.size(), " files with checksum ", checksum);
}

Folders find_pictures(const Flags& flags, const std::vector<std::string>& classes,
                      const lockstep::data::ReadImageOptions& read) {
  Folders found;
  found.name = short_name(flags.data.empty() ? flags.test_data : flags.data);
  if (flags.data.empty()) {
    found.test = all_in(flags.test_data, classes, read, found.notes);
    return found;
  }
  auto [train, test] = parts_of(flags.data);
  if (!flags.test_data.empty() || flags.test_share) test = flags.test_data;
  found.train = all_in(train, classes, read, found.notes);
  const std::vector<std::string>& names = found.train.folder->classes();
  found.notes.insert(found.notes.begin(), concat("the classes are ", common::listed(names)));
  if (test.empty()) {
    const double share = flags.test_share.value_or(0.2);
    found.test = hold_out(found.train, share);
    if (found.test.indices.empty())
      common::refuse(train, "has one picture of each class, which leaves none to test on");
    found.notes.push_back(concat(100 * share, "% of each class is held out for testing"));
  } else {
    found.test = all_in(test, names, read, found.notes);
    found.notes.push_back("the test pictures are those in " + short_name(test));
  }
  return found;
}

bool is_hidden(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return text;
}

std::uint64_t hash_of(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

}  // namespace cnn
