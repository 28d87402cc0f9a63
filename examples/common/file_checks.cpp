#include "file_checks.hpp"

#include <filesystem>

#include <unistd.h>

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

}  // namespace common
