#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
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

/// Writes `ending(is_empty)` over the last byte of a file that several processes extend, one at a
/// time.
void replace_last_byte(const char* op, const std::string& path,
                       const std::function<std::string(bool is_empty)>& ending);

}  // namespace lockstep::detail::os
