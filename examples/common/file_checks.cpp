#include "file_checks.hpp"

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>

#include <unistd.h>

#include <lockstep/data/write_file.hpp>
#include <lockstep/distributed/stop_request.hpp>

#include "text.hpp"

namespace common {
namespace {

namespace fs = std::filesystem;

/// Whether two paths lead to one file, which need not exist yet.
bool is_same_file(const std::string& a, const std::string& b) {
  if (a.empty() || b.empty()) return false;
  std::error_code error;
  if (fs::equivalent(a, b, error)) return true;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(a), error);
  return !error && resolved == fs::weakly_canonical(fs::absolute(b), error);
}

/// A link does not count, because /dev/stdout is one.
bool is_replaceable(const std::string& path) {
  std::error_code error;
  const fs::file_status status = fs::symlink_status(path, error);
  return (!fs::exists(status) || fs::is_regular_file(status)) &&
         access(fs::absolute(path).parent_path().c_str(), W_OK) == 0;
}

}  // namespace

void require_writable(const FlagFile& file, OutputKind kind) {
  const std::string& path = file.path;
  const bool must_be_regular = kind == OutputKind::Replaced;
  const auto refuse = [&](const std::string& reason) {
    throw std::runtime_error(file.flag + ": cannot write " + in_quotes(path) + ": " + reason);
  };
  if (path.empty()) refuse("the name is empty");
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!fs::status_known(status)) refuse(error.message());
  if (fs::is_directory(status)) refuse("it is a folder");
  if (must_be_regular && fs::exists(status) && !fs::is_regular_file(status)) {
    refuse("it is not a regular file");
  }
  if (fs::exists(status) && access(path.c_str(), W_OK) != 0) refuse("permission denied");
  if (fs::exists(status) && !must_be_regular) return;
  const fs::path folder = fs::weakly_canonical(fs::absolute(path), error).parent_path();
  if (!fs::is_directory(folder, error)) refuse("its folder does not exist");
  if (access(folder.c_str(), W_OK) != 0) refuse("its folder is not writable");
}

void require_separate_files(const std::vector<FlagFile>& inputs,
                            const std::vector<FlagFile>& outputs) {
  std::vector<FlagFile> others = inputs;
  for (const auto& [flag, path] : outputs) {
    for (const auto& [other_flag, other_path] : others) {
      if (is_same_file(path, other_path) && !(flag == "--save" && other_flag == "--load")) {
        throw std::runtime_error(concat(other_flag, " and ", flag, " name the same file"));
      }
    }
    others.push_back({flag, path});
  }
}

void require_written(int error, const std::string& target) {
  const bool reader_has_gone = error == EPIPE || error == EIO;
  if (error == 0 || (reader_has_gone && lockstep::dist::StopRequest().requested())) return;
  throw std::runtime_error(
      concat("cannot write ", target, ": ", std::generic_category().message(error)));
}

void write_output(const std::string& path, std::string_view text) {
  if (!path.empty() && is_replaceable(path)) return lockstep::data::write_file(path, text);
  std::ofstream file;
  if (!path.empty()) file.open(path);
  if ((path.empty() ? std::cout : file) << text << std::flush) return;
  const int error = errno;
  require_written(error, path.empty() ? "to stdout" : in_quotes(path));
}

}  // namespace common
