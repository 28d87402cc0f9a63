#pragma once

// Checks of a trainer's files. Their paths are checked before training starts, because a path that
// failed only after the last epoch would lose the whole run.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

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

/// Throws, with the flag and the reason, if `file` could not be written.
void require_writable(const FlagFile& file, OutputKind kind);

/// Throws if an output is the same file as an input or as another output. The one exception is
/// that --save may name the file of --load, which it replaces only once the new model is complete.
void require_separate_files(const std::vector<FlagFile>& inputs,
                            const std::vector<FlagFile>& outputs);

/// Throws "cannot write `target`" with the cause, unless `error`, a write's errno, is 0. It excuses
/// a closed pipe or terminal once a signal has asked the job to stop. Ctrl-C ends a reader such as
/// `tee` too, and the job must still save its work.
void require_written(int error, const std::string& target);

/// Writes `text` to the file `path`, or to stdout if that is empty. Throws if that fails. A regular
/// file in a writable folder is replaced atomically, and anything else is written in place.
void write_output(const std::string& path, std::string_view text);

}  // namespace common
