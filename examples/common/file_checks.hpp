#pragma once

// Checks of a trainer's files. Their paths are checked before training starts, because a path that
// failed only after the last epoch would lose the whole run.

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace common {

/// A path, and the flag that gave it. The path is empty if the flag was not given.
struct FlagFile {
  std::string flag;
  std::string path;
};

/// How an output file is written.
enum class OutputKind : std::uint8_t {
  Replaced,  ///< A new file is renamed over it, so its folder must be writable.
  Streamed,  ///< It is written in place, so it may also be a pipe or a device.
};

/// Throws "`flag`: cannot write `path`: `reason`".
[[noreturn]] void refuse_output(const FlagFile& file, const std::string& reason);

/// Throws, with the flag and the reason, if `file` could not be written. Its folder may be missing,
/// since the run may make it. `prepare_outputs` checks that.
void require_writable(const FlagFile& file, OutputKind kind);

/// Throws if the disk that `file` will be on has less room than `bytes`. It does nothing if the
/// path is empty, or if the file system does not tell its size.
void require_room(const FlagFile& file, std::uintmax_t bytes);

/// The descriptor of this process that `path` leads to, as /dev/stdout leads to 1, or nothing.
std::optional<int> descriptor_of(const std::string& path);

/// Closes a `File`.
struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
/// An open file without a buffer. It is null if it could not be opened, and errno then says why.
using File = std::unique_ptr<std::FILE, FileCloser>;

/// Opens `path` for appending, and creates it if need be. A path such as /dev/stdout gives that
/// descriptor itself, so that the text goes where the shell has directed it.
File open_to_append(const std::string& path);
/// Writes `text` to `file`. Returns 0, or the errno of the failure.
int append(const File& file, std::string_view text);

/// Throws "cannot write `target`" with the cause, unless `error`, a write's errno, is 0. It excuses
/// a closed pipe or terminal once a signal has asked the job to stop. Ctrl-C ends a reader such as
/// `tee` too, and the job must still save its work.
void require_written(int error, const std::string& target);

/// Writes `text` to the file `path`, or to stdout if that is empty. Throws if that fails. A regular
/// file in a writable folder is replaced atomically, also through a link. Anything else is written
/// in place.
void write_output(const std::string& path, std::string_view text);

}  // namespace common
