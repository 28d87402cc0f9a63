#include <cerrno>
#include <filesystem>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/file.hpp>
#include <lockstep/core/os/private_file.hpp>

namespace lockstep::detail::os {
namespace {

/// The file gets its name only once it is whole. Unlike a rename, a link never replaces a file that
/// another process has just made, and that holds on NFS too.
void create_unless_present(const std::string& path, const std::string& text) {
  mkdir(std::filesystem::path(path).parent_path().c_str(), 0700);
  std::string draft = path + ".XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  const bool is_there =
      file.number() >= 0 && write(file.number(), text.data(), text.size()) == std::ssize(text) &&
      fsync(file.number()) == 0 && (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const std::string cause = last_error();
  if (file.number() >= 0) unlink(draft.c_str());
  if (!is_there) fail("{} cannot be made: {}", quote(path), cause);
}

}  // namespace

std::string read_or_create_private_file(const std::string& path, const std::string& text) {
  if (access(path.c_str(), F_OK) != 0) create_unless_present(path, text);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  std::string found(4096, '\0');
  const ssize_t count = file.number() < 0 || fstat(file.number(), &status) != 0
                            ? -1
                            : read(file.number(), found.data(), found.size());
  if (count < 0) {
    const std::string cause = last_error();
    fail("{} cannot be read: {}", quote(path), cause);
  }
  if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    fail("{} is open to other users (remove it, and a private one will be made)", quote(path));
  return found.erase(count);
}

}  // namespace lockstep::detail::os
