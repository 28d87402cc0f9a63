#include "privacy.hpp"

#include <algorithm>
#include <filesystem>

#include <sys/stat.h>
#include <unistd.h>

#include "text.hpp"

namespace common {
namespace {

namespace fs = std::filesystem;

using FileStatus = struct stat;

std::optional<FileStatus> status_of(const fs::path& path) {
  FileStatus status = {};
  return stat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

/// Returns the status of each input that exists, and of the files in those that are folders.
std::vector<FileStatus> statuses_of(const std::vector<FlagFile>& inputs) {
  std::vector<FileStatus> statuses;
  for (const FlagFile& input : inputs) {
    if (const auto status = status_of(input.path)) statuses.push_back(*status);
    std::error_code is_no_folder;
    for (const fs::directory_entry& entry : fs::directory_iterator(input.path, is_no_folder)) {
      const auto status = status_of(entry.path());
      if (status && S_ISREG(status->st_mode)) statuses.push_back(*status);
    }
  }
  return statuses;
}

/// Returns the status of an output that exists, unless it is a pipe, a device or a descriptor.
std::optional<FileStatus> status_of_old(const FlagFile& output) {
  const auto status = status_of(output.path);
  return status && S_ISREG(status->st_mode) && !descriptor_of(output.path) ? status : std::nullopt;
}

/// Whether `output` will belong to `group`. A folder with the setgid bit hands down its own group.
bool gets_group(const FlagFile& output, gid_t group) {
  const std::optional<FileStatus> old = status_of_old(output);
  if (!old && status_of(output.path)) return true;
  std::error_code error;
  fs::path folder = fs::weakly_canonical(fs::absolute(output.path), error).parent_path();
  while (!status_of(folder) && folder.has_relative_path()) folder = folder.parent_path();
  const FileStatus above = status_of(folder).value_or(FileStatus{});
  const gid_t of_new_file = (above.st_mode & S_ISGID) != 0 ? above.st_gid : getegid();
  return of_new_file == group && (!old || old->st_gid == group);
}

}  // namespace

void limit_permissions(const std::vector<FlagFile>& inputs, const std::vector<FlagFile>& outputs) {
  mode_t denied = 0;
  for (const FileStatus& input : statuses_of(inputs)) {
    const bool is_public = (input.st_mode & S_IROTH) != 0;
    const bool shares_group = std::ranges::all_of(
        outputs, [&](const FlagFile& output) { return gets_group(output, input.st_gid); });
    if (!is_public) denied |= S_IRWXO;
    if ((input.st_mode & S_IRGRP) == 0 || (!is_public && !shares_group)) denied |= S_IRWXG;
  }
  umask(umask(S_IRWXG | S_IRWXO) | denied);
  // A file that is replaced passes its permissions on to the new one.
  for (const FlagFile& output : outputs) {
    const std::optional<FileStatus> old = status_of_old(output);
    if (old && (old->st_mode & denied) != 0 &&
        chmod(output.path.c_str(), old->st_mode & ALLPERMS & ~denied) != 0) {
      refuse_output(output,
                    "more users may read it than the data, and its permissions cannot be changed; "
                    "give another name, or remove it");
    }
  }
}

std::string without_folders(std::string text, const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    const std::string whole = in_quotes(path);
    const std::string name = in_quotes(fs::path(path).filename().string());
    for (auto at = text.find(whole); at != std::string::npos; at = text.find(whole, at + 1))
      text.replace(at, whole.size(), name);
  }
  return text;
}

}  // namespace common
