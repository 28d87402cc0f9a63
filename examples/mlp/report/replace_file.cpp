#include "replace_file.hpp"

#include <cstdio>
#include <filesystem>
#include <memory>
#include <random>

#include <sys/stat.h>
#include <unistd.h>

#include "../text.hpp"

namespace mlp::report {

void replace_file(const std::string& path, const std::string& content) {
  namespace fs = std::filesystem;
  fs::path target = fs::weakly_canonical(fs::absolute(path));
  // What is left is a link to a file that does not exist yet.
  while (fs::is_symlink(target))
    target = fs::weakly_canonical(target.parent_path() / fs::read_symlink(target));
  const fs::path draft = target.parent_path() / concat(".report-", std::random_device()(), ".tmp");

  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(draft.c_str(), "wx"),
                                                             std::fclose);
  if (!file) throw std::system_error(errno, std::generic_category());
  if (struct stat old = {}; stat(target.c_str(), &old) == 0)
    fchmod(fileno(file.get()), old.st_mode & 0777);
  if (std::fwrite(content.data(), 1, content.size(), file.get()) == content.size() &&
      std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
      std::rename(draft.c_str(), target.c_str()) == 0)
    return;
  const int cause = errno;
  unlink(draft.c_str());
  throw std::system_error(cause, std::generic_category());
}

}  // namespace mlp::report
