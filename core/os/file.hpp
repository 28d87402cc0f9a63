#pragma once

// Descriptors and files: reading files, replacing them atomically, and locking them against other
// processes.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include <lockstep/core/non_copyable.hpp>

namespace lockstep::detail::os {

/// Owns a file descriptor, and closes it when destroyed.
class Descriptor : NonCopyable {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

/// Puts a placeholder in the place of stdin, stdout or stderr if it is closed. Otherwise the next
/// file to be opened would get that number, and with it all that the program prints. Reading or
/// writing a placeholder fails, as it does for a closed descriptor. This also runs before `main`.
void reserve_standard_descriptors();

/// Flushes stdout, and throws if this or an earlier write to it has failed. A closed stdout is not
/// an error, because whoever closed it wants no output.
void flush_stdout(const char* op);

/// A regular file that is open for reading. Its errors name the operation `op` and the file.
class InputFile {
 public:
  /// Throws if `path` cannot be opened, or is a folder, a pipe or a device.
  InputFile(const char* op, std::string path);

  std::int64_t size() const { return size_; }
  int descriptor() const { return file_.number(); }
  /// Fills `out` with the bytes that start at `offset`. Throws if the file ends first.
  void read(std::int64_t offset, std::span<std::byte> out) const;
  /// Whether the file's first bytes are `text`.
  bool starts_with(std::string_view text) const;
  /// Throws an `Error` whose message is "[op] 'path' " followed by `problem`.
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  const char* op_;
  std::string path_;
  Descriptor file_;
  std::int64_t size_ = 0;
};

/// Replaces a file atomically. The bytes go to a temporary file beside `path`, called the draft,
/// which `commit` renames to `path`. A crash, a full disk or a second writer therefore never leaves
/// half a file there. Without a `commit`, the destructor removes the draft.
class ReplacingFile : NonCopyable {
 public:
  ReplacingFile(const char* op, std::string path);
  ~ReplacingFile();

  void write(std::span<const std::byte> bytes);
  /// Syncs the draft to the disk, and renames it to `path`.
  void commit();
  /// Removes the drafts of `path` that killed writers have left behind.
  static void remove_drafts(const std::string& path);

 private:
  const char* op_;
  std::string path_;
  std::string target_;  ///< `path_` with its symbolic links resolved.
  std::string draft_;
  Descriptor file_;
};

/// Locks `folder` against other processes for as long as the result lives. Returns null if another
/// process still holds the lock after `timeout`. On a file system without locks it always succeeds.
///
/// The lock is held on a file in the folder, which exists only meanwhile. On NFS and Lustre, a lock
/// on the folder itself would keep out only the processes of the same host.
std::shared_ptr<void> lock_folder(const std::string& folder, std::chrono::milliseconds timeout);

/// Appends `text` atomically to a file that several processes on one host extend. If the file
/// starts with `first`, then `separator` replaces its last byte, and `text` follows. That lets each
/// process add elements to a JSON array by overwriting its closing bracket. Any other file is
/// replaced by `first` and `text`.
void extend_file(const char* op, const std::string& path, std::string_view first,
                 std::string_view separator, std::string_view text);

}  // namespace lockstep::detail::os
