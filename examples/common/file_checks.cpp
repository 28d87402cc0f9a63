#include "file_checks.hpp"

#include <cerrno>
#include <filesystem>
#include <iostream>

#include <fcntl.h>
#include <unistd.h>

#include <lockstep/data/write_file.hpp>
#include <lockstep/distributed/stop_request.hpp>

#include "text.hpp"

namespace common {
namespace {

namespace fs = std::filesystem;

bool is_folder_writable(const std::string& path) {
  std::error_code error;
  return access(fs::weakly_canonical(fs::absolute(path), error).parent_path().c_str(), W_OK) == 0;
}

}  // namespace

void refuse_output(const FlagFile& file, const std::string& reason) {
  throw std::runtime_error(file.flag + ": cannot write " + in_quotes(file.path) + ": " + reason);
}

void require_writable(const FlagFile& file, OutputKind kind) {
  const std::string& path = file.path;
  const bool must_be_regular = kind == OutputKind::Replaced;
  if (path.empty()) refuse_output(file, "the name is empty");
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!fs::status_known(status)) refuse_output(file, error.message());
  if (fs::is_directory(status) || path.ends_with('/')) refuse_output(file, "it is a folder");
  if (must_be_regular && fs::exists(status) && !fs::is_regular_file(status)) {
    refuse_output(file, "it is not a regular file");
  }
  if (fs::exists(status) && access(path.c_str(), W_OK) != 0)
    refuse_output(file, "permission denied");
  if (fs::exists(status) && !must_be_regular) return;
  if (!is_folder_writable(path) && errno != ENOENT)
    refuse_output(file, "its folder is not writable");
}

void require_room(const FlagFile& file, std::uintmax_t bytes) {
  if (file.path.empty()) return;
  std::error_code error;
  fs::path existing = fs::absolute(file.path, error);
  while (!fs::exists(existing, error) && existing.has_relative_path())
    existing = existing.parent_path();
  const fs::space_info disk = fs::space(existing, error);
  if (error || disk.capacity == 0 || disk.available >= bytes) return;
  refuse_output(file,
                concat("it needs ", bytes, " bytes, and the disk has ", disk.available, " free"));
}

std::optional<int> descriptor_of(const std::string& path) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  fs::path link = fs::absolute(path, error);
  for (int links = 0; links < kMaxLinks && fs::is_symlink(link, error); ++links) {
    if (fs::canonical(link.parent_path(), error) == fs::canonical("/proc/self/fd", error))
      return error ? std::nullopt : std::optional(std::stoi(link.filename()));
    link = link.parent_path() / fs::read_symlink(link, error);
  }
  return std::nullopt;
}

File open_to_append(const std::string& path) {
  const std::optional<int> given = descriptor_of(path);
  const int descriptor = given
                             ? fcntl(*given, F_DUPFD_CLOEXEC, 0)
                             : open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return nullptr;
  File file(fdopen(descriptor, "w"));
  if (file) {
    std::setvbuf(file.get(), nullptr, _IONBF, 0);
  } else {
    close(descriptor);
  }
  return file;
}

int append(const File& file, std::string_view text) {
  return file && std::fwrite(text.data(), 1, text.size(), file.get()) == text.size() ? 0 : errno;
}

void require_written(int error, const std::string& target) {
  const bool reader_has_gone = error == EPIPE || error == EIO;
  if (error == 0 || (reader_has_gone && lockstep::dist::StopRequest().requested())) return;
  throw std::runtime_error(
      concat("cannot write ", target, ": ", std::generic_category().message(error)));
}

void write_output(const std::string& path, std::string_view text) {
  if (path.empty()) {
    const int error = std::cout << text << std::flush ? 0 : errno;
    return require_written(error, "to stdout");
  }
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (!descriptor_of(path) && (!fs::exists(status) || fs::is_regular_file(status))) {
    if (is_folder_writable(path)) return lockstep::data::write_file(path, text);
    fs::resize_file(path, 0, ignored);
  }
  const int error = append(open_to_append(path), text);
  require_written(error, in_quotes(path));
}

}  // namespace common
