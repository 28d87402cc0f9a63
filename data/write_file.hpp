#pragma once

/// \file
/// Replaces the contents of a file in one atomic step.

#include <filesystem>
#include <string_view>

namespace lockstep::data {

/// Writes `contents` to a temporary file beside `path`, syncs it to the disk and renames it to
/// `path`. A reader therefore sees the old file or the new one, and never a part of either. A
/// symbolic link is followed, even if its target does not exist yet, and an old file's permissions
/// are kept. This is not a collective, so one rank may call it alone.
///
/// Throws an `Error` that names the file and the cause if the file cannot be written, or if `path`
/// is a folder, a pipe or a device. The old file is then unchanged.
void write_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace lockstep::data
