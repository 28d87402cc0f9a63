#include "file_checks.hpp"

#include <cstdlib>
#include <filesystem>

#include <unistd.h>

namespace mlp {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const std::string& a, const std::string& b) {
  if (a.empty() || b.empty()) return false;
  std::error_code error;
  if (fs::equivalent(a, b, error)) return true;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(a), error);
  return !error && resolved == fs::weakly_canonical(fs::absolute(b), error);
}

}  // namespace

void require_writable(const std::string& flag, const std::string& path, bool must_be_regular) {
  const auto refuse = [&](const std::string& reason) {
    throw std::runtime_error(flag + ": cannot write " + in_quotes(path) + ": " + reason);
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

void require_separate_files(const Flags& flags) {
  using File = std::pair<std::string, std::string>;
  std::vector<File> others{{"--data", flags.data},
                           {"--test-data", flags.test_data},
                           {"--predict", flags.predict},
                           {"--load", flags.load},
                           {"--checkpoint", flags.checkpoint}};
  if (const char* trace = std::getenv("LOCKSTEP_TRACE"))
    others.emplace_back("LOCKSTEP_TRACE", trace);
  if (!flags.checkpoint.empty())
    others.emplace_back("--checkpoint", fs::path(flags.checkpoint) / "checkpoint.safetensors");
  for (const auto& [flag, path] :
       {File{"--save", flags.save}, File{"--metrics", flags.metrics},
        File{"--report", flags.report}, File{"--output", flags.output}}) {
    for (const auto& [other_flag, other_path] : others) {
      if (is_same_file(path, other_path) && !(flag == "--save" && other_flag == "--load")) {
        throw std::runtime_error(concat(other_flag, " and ", flag, " name the same file"));
      }
    }
    others.emplace_back(flag, path);
  }
}

}  // namespace mlp
