#include "folders.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <numeric>
#include <sstream>
#include <utility>

namespace cnn {
namespace {

namespace fs = std::filesystem;
using common::concat;
using common::in_quotes;
using lockstep::data::ImageFolder;

/// Returns the folders in `folder`, in the order of their names.
std::set<fs::path> subfolders_of(const fs::path& folder) {
  std::set<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (std::error_code is_broken; entry.is_directory(is_broken) && !is_hidden(entry))
      found.insert(entry);
  }
  return found;
}

/// Returns the first of `folders` that has one of `words` in its name, as "Train_set" has "train".
/// Returns an empty path if there is none.
fs::path folder_named(const std::set<fs::path>& folders, const std::set<std::string>& words) {
  for (const fs::path& folder : folders) {
    std::string name = lower_case(folder.filename());
    std::ranges::replace_if(name, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
    std::istringstream parts(name);
    for (std::string word; parts >> word;) {
      if (words.contains(word)) return folder;
    }
  }
  return {};
}

/// Returns the folders to train on and to test on. The second is empty if `root` has none.
std::pair<fs::path, fs::path> parts_of(const fs::path& root) {
  const std::set<fs::path> parts = subfolders_of(root);
  const fs::path train = folder_named(parts, {"train", "training"});
  const fs::path validation = folder_named(parts, {"val", "valid", "validation"});
  const fs::path test = folder_named(parts, {"test", "testing"});
  // A folder named "train" may also be a class of vehicles, and a "test" folder may have no labels.
  const auto has_classes = [](const fs::path& part) {
    return !part.empty() && !subfolders_of(part).empty();
  };
  if (!has_classes(train)) return {root, {}};
  for (const fs::path& part : {validation, test}) {
    if (part != train && has_classes(part)) return {train, part};
  }
  return {parts.size() == 1 || !validation.empty() || !test.empty() ? train : root, {}};
}

Selection all_in(const fs::path& root, const std::vector<std::string>& classes,
                 const lockstep::data::ReadImageOptions& read, std::vector<std::string>& notes) {
  const auto folder = std::make_shared<const ImageFolder>(
      root, lockstep::data::ImageFolderOptions{
                .classes = classes, .allow_empty = true, .skip_unsupported = true, .read = read});
  Selection all{folder, std::vector<std::int64_t>(folder->size()), {}};
  std::iota(all.indices.begin(), all.indices.end(), 0);
  for (const std::string& file : folder->files()) all.ids.push_back(picture_id(file));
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

/// Moves `share` of each class out of `train`, but never all of it, and no picture in `trained_on`.
/// Copies stay together. The choice depends on the pictures and not on --seed, so a later run on
/// this folder holds out the same ones.
Selection hold_out(Selection& train, double share, const std::set<std::uint64_t>& trained_on) {
  // The ids are hashes, so their order is as good as a shuffle.
  std::vector<std::set<std::uint64_t>> classes(train.folder->classes().size());
  for (const std::int64_t i : train.indices)
    classes[train.folder->targets()[i]].insert(train.ids[i]);
  std::set<std::uint64_t> chosen;
  for (const std::set<std::uint64_t>& ids : classes) {
    const std::int64_t count = std::ssize(ids);
    std::int64_t wanted =
        std::min(std::max<std::int64_t>(std::llround(share * count), 1), count - 1);
    for (const std::uint64_t id : ids) {
      if (!trained_on.contains(id) && wanted-- > 0) chosen.insert(id);
    }
  }
  Selection test{train.folder, {}, train.ids};
  for (const std::int64_t i : std::exchange(train.indices, {}))
    (chosen.contains(train.ids[i]) ? test : train).indices.push_back(i);
  return test;
}

/// Removes the test pictures that train the model, or have trained it. They are those in `folder`.
void leave_out_trained(Folders& found, const fs::path& folder) {
  const std::size_t removed = std::erase_if(found.test.indices, [&](std::int64_t i) {
    return found.trained_on.contains(found.test.ids[i]);
  });
  if (found.test.indices.empty())
    common::refuse(folder,
                   "has only training pictures of this model, which leaves none to test on");
  if (removed == 0) return;
  found.notes.push_back("left out of the test for being used in training: " +
                        common::counted(static_cast<std::int64_t>(removed), "picture"));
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
  for (const std::int64_t i : indices)
    checksum = hash_of(concat(checksum, folder->classes()[folder->targets()[i]], ids[i]));
  return concat(indices.size(), " files with checksum ", checksum);
}

Folders find_pictures(const Flags& flags, const std::vector<std::string>& classes,
                      const std::set<std::uint64_t>& trained_on,
                      const lockstep::data::ReadImageOptions& read) {
  Folders found;
  found.trained_on = trained_on;
  found.name = short_name(flags.data.empty() ? flags.test_data : flags.data);
  if (flags.data.empty()) {
    found.test = all_in(flags.test_data, classes, read, found.notes);
    leave_out_trained(found, flags.test_data);
    return found;
  }
  auto [train, test] = parts_of(flags.data);
  if (!flags.test_data.empty() || flags.test_share) test = flags.test_data;
  found.train = all_in(train, classes, read, found.notes);
  const std::vector<std::string>& names = found.train.folder->classes();
  found.notes.insert(found.notes.begin(), concat("the classes are ", common::listed(names)));
  if (test.empty()) {
    const double share = flags.test_share.value_or(0.2);
    found.test = hold_out(found.train, share, trained_on);
    if (found.test.indices.empty() && trained_on.empty())
      common::refuse(train, "has one picture of each class, which leaves none to test on");
    found.notes.push_back(concat(100 * share, "% of each class is held out for testing"));
  } else {
    found.test = all_in(test, names, read, found.notes);
    found.notes.push_back("the test pictures are those in " + short_name(test));
  }
  for (const std::int64_t i : found.train.indices) found.trained_on.insert(found.train.ids[i]);
  leave_out_trained(found, test.empty() ? train : test);
  return found;
}

std::uint64_t picture_id(const fs::path& file) {
  constexpr std::streamoff kBytes = 4096;
  const auto size = static_cast<std::streamoff>(fs::file_size(file));
  std::string end(std::min(size, kBytes), '\0');
  std::ifstream stream(file, std::ios::binary);
  if (!stream.seekg(size - std::ssize(end)).read(end.data(), std::ssize(end)))
    common::refuse(file, "cannot be read: ", std::generic_category().message(errno));
  return hash_of(concat(size, end));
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
