#pragma once

// Decides which pictures in the user's folders are for training, and which for testing.

#include <set>

#include <lockstep/data/image_folder.hpp>

#include "flags.hpp"

namespace cnn {

/// Some of the pictures in a folder that has a subfolder for each class.
struct Selection {
  std::shared_ptr<const lockstep::data::ImageFolder> folder;
  std::vector<std::int64_t> indices;
  std::vector<std::uint64_t> ids;  ///< The `picture_id` of every file in `folder`.

  std::vector<std::int64_t> labels() const;
  /// Their number, and a checksum of their classes and ids.
  std::string fingerprint() const;
};

struct Folders {
  Selection train;  ///< It is empty if only --test-data is given.
  Selection test;
  std::string name;
  std::vector<std::string> notes;
  std::set<std::uint64_t> trained_on;  ///< The ids of `train`, and of the model's earlier pictures.
};

/// Lists the pictures of --data and --test-data. `classes` may be empty, and then the names of the
/// training set's folders are the classes. No test picture is a copy of a training picture, or has
/// an id in `trained_on`. Throws if a class, or the test set, has no pictures.
Folders find_pictures(const Flags& flags, const std::vector<std::string>& classes,
                      const std::set<std::uint64_t>& trained_on,
                      const lockstep::data::ReadImageOptions& read);

/// A hash of a file's size and its last 4 KiB, which is the same for its copies under any name.
/// Saved models hold these ids, so the formula must not change.
std::uint64_t picture_id(const std::filesystem::path& file);

/// Whether a file or a folder is one that a tool has left behind, and that people do not see.
bool is_hidden(const std::filesystem::path& path);
/// Returns the text with its ASCII letters in lower case.
std::string lower_case(std::string text);
/// The FNV-1a hash. Unlike `std::hash`, it is the same with every compiler.
std::uint64_t hash_of(std::string_view text);

}  // namespace cnn
