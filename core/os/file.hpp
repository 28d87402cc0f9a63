#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace lockstep::detail::os {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

/// A regular file, open for reading. Errors name the operation `op` and the file.
class InputFile {
 public:
  InputFile(const char* op, std::string path);

  std::int64_t size() const { return size_; }
  /// Fills all of `out` from `offset` on, or throws.
  void read(std::int64_t offset, std::span<std::byte> out) const;
  /// Throws "[op] 'path' " followed by `problem`.
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  const char* op_;
  std::string path_;
  Descriptor file_;
  std::int64_t size_ = 0;
};

/// Writes beside `path` and takes its place on `commit`, so that a crash, a full disk or a second
/// writer never leaves half a file there.
class ReplacingFile {
 public:
  ReplacingFile(const char* op, std::string path);
  ReplacingFile(const ReplacingFile&) = delete;
  ReplacingFile& operator=(const ReplacingFile&) = delete;
  ~ReplacingFile();

  void write(std::span<const std::byte> bytes);
  void commit();
  /// Removes what writers of `path` that were killed have left.
  static void remove_drafts(const std::string& path);

 private:
  [[noreturn]] void refuse() const;

  const char* op_;
  std::string path_;
  std::string target_;  ///< `path_` with links followed.
  std::string draft_;
  Descriptor file_;
};

/// Keeps other processes from locking `folder` for as long as the result lives. Null if one still
/// has it after `patience`. A file system without locks grants it to all.
std::shared_ptr<void> lock_folder(const std::string& folder, std::chrono::milliseconds patience);

/// Adds `text` to a file that several processes extend, wholly or not at all. `first` comes before
/// it if the file is empty; otherwise `joint` does, in place of the file's last byte.
void extend_file(const char* op, const std::string& path, std::string_view first,
                 std::string_view joint, std::string_view text);

}  // namespace lockstep::detail::os
