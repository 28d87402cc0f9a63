#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/file.hpp>
#include <lockstep/core/os/signals.hpp>

namespace lockstep::detail::os {
namespace {

namespace fs = std::filesystem;

/// Throws for the current `errno`.
[[noreturn]] void refuse_write(const char* op, const std::string& path) {
  const std::string cause = last_error();
  fail("[{}] cannot write {}: {}", op, quote(path), cause);
}

/// Returns `path` with its symbolic links resolved, so that a rename replaces the file and not a
/// link to it. Throws if something other than a regular file is there.
std::string replaceable_target(const char* op, const std::string& path) {
  if (path.empty()) fail("[{}] the file name is empty", op);
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    fail("[{}] cannot write {}: it is a folder, a pipe or a device", op, quote(path));
  }
  fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  // `weakly_canonical` does not follow a link whose target does not exist yet.
  constexpr int kMaxLinks = 40;
  for (int links = 0; !error && fs::is_symlink(target); ++links) {
    if (links == kMaxLinks) fail("[{}] cannot write {}: its links form a loop", op, quote(path));
    target = fs::weakly_canonical(target.parent_path() / fs::read_symlink(target), error);
  }
  if (error) fail("[{}] cannot write {}: {}", op, quote(path), error.message());
  return target.string();
}

/// Returns how the names of the target's drafts begin. It uses a hash of the target's name, because
/// the name itself may already have the greatest length that the file system allows.
std::string draft_prefix(const fs::path& target) {
  std::uint64_t hash = 0;
  for (const char letter : target.filename().string()) hash = mix(hash, letter);
  return message(".lockstep-{:016x}-", hash);
}

/// Returns a new name for a draft. It includes the time, because writers on different hosts may
/// have the same process id.
std::string draft_beside(const std::string& target) {
  static std::atomic<int> drafts = 0;
  const std::string name = message("{}{}-{}-{}.tmp", draft_prefix(target), getpid(), drafts++,
                                   std::chrono::steady_clock::now().time_since_epoch().count());
  return fs::path(target).replace_filename(name).string();
}

/// An exclusive lock on a file, which is removed with the lock.
class LockFile : NonCopyable {
 public:
  /// NFS grants an exclusive lock only on a file that is open for writing.
  explicit LockFile(std::string path)
      : path_(std::move(path)), file_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {}
  ~LockFile() {
    if (is_held_) unlink(path_.c_str());
  }

  /// Returns false if another process has the lock, or has removed this file since it was opened.
  /// If the file cannot be made, the caller's own writes will fail with a better message.
  bool try_lock() {
    if (file_.number() < 0) return true;
    if (flock(file_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
    // The name is opened again, because on NFS only that is sure to ask the server.
    const Descriptor named(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat own = {};
    struct stat now = {};
    is_held_ = named.number() >= 0 && fstat(file_.number(), &own) == 0 &&
               fstat(named.number(), &now) == 0 && own.st_ino == now.st_ino;
    return is_held_;
  }

 private:
  std::string path_;
  Descriptor file_;
  bool is_held_ = false;
};

/// The priority makes this run before the constructors of the program's global variables.
[[gnu::constructor(101)]] void reserve_before_main() { reserve_standard_descriptors(); }

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

void reserve_standard_descriptors() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // `open` returns the lowest free number, which is this one.
    if (fcntl(number, F_GETFD) < 0)
      open("/dev/null", (number == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
  }
}

void flush_stdout(const char* op) {
  const WriteSignalGuard guard;
  const std::string cause = std::fflush(stdout) != 0
                                ? last_error()
                                : "a write failed; its disk may be full, or its pipe closed";
  const int flags = fcntl(STDOUT_FILENO, F_GETFL);
  const bool is_closed = flags < 0 || (flags & O_ACCMODE) == O_RDONLY;
  if (std::ferror(stdout) != 0 && !is_closed) fail("[{}] cannot write to stdout: {}", op, cause);
}

InputFile::InputFile(const char* op, std::string path)
    // Without O_NONBLOCK, opening a pipe would wait for a writer instead of being refused.
    : op_(op),
      path_(std::move(path)),
      file_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)) {
  struct stat status = {};
  if (file_.number() < 0 || fstat(file_.number(), &status) != 0) {
    refuse("cannot be opened: " + last_error());
  }
  if (!S_ISREG(status.st_mode)) {
    const char* remedy = "; only one rank could read a pipe, so save its data to a file first";
    refuse(message("is a folder, a pipe or a device, not a regular file{}",
                   S_ISFIFO(status.st_mode) ? remedy : ""));
  }
  size_ = status.st_size;
}

void InputFile::read(std::int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(file_.number(), out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) refuse("cannot be read: " + last_error());
    if (count == 0) refuse(message("is truncated: it ends after {} bytes", size_));
    offset += count;
    out = out.subspan(count);
  }
}

bool InputFile::starts_with(std::string_view text) const {
  if (size_ < std::ssize(text)) return false;
  std::string start(text.size(), '\0');
  read(0, std::as_writable_bytes(std::span(start)));
  return start == text;
}

void InputFile::refuse(const std::string& problem) const {
  fail("[{}] {} {}", op_, quote(path_), problem);
}

ReplacingFile::ReplacingFile(const char* op, std::string path)
    : op_(op),
      path_(std::move(path)),
      target_(replaceable_target(op, path_)),
      draft_(draft_beside(target_)),
      file_(open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (file_.number() < 0) refuse_write(op_, path_);
  // Copy the old file's permissions, so that a private file stays private. A failure is ignored,
  // because some file systems have no permissions.
  struct stat old = {};
  if (stat(target_.c_str(), &old) == 0) fchmod(file_.number(), old.st_mode & 0777);
}

ReplacingFile::~ReplacingFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void ReplacingFile::write(std::span<const std::byte> bytes) {
  const WriteSignalGuard guard;
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.number(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) refuse_write(op_, path_);
    bytes = bytes.subspan(count);
  }
}

void ReplacingFile::commit() {
  if (fsync(file_.number()) != 0 || rename(draft_.c_str(), target_.c_str()) != 0)
    refuse_write(op_, path_);
  draft_.clear();
  // Sync the folder too, or a power cut could undo the rename.
  const Descriptor folder(open(fs::path(target_).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  if (folder.number() >= 0) fsync(folder.number());
}

void ReplacingFile::remove_drafts(const std::string& path) {
  const fs::path target = replaceable_target("ReplacingFile", path);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(target.parent_path(), ignored)) {
    if (entry.path().filename().string().starts_with(draft_prefix(target)))
      fs::remove(entry.path(), ignored);
  }
}

std::shared_ptr<void> lock_folder(const std::string& folder, std::chrono::milliseconds timeout) {
  // All callers in this process share one lock on a folder, since a second `flock` would fail.
  static std::mutex mutex;
  static std::map<fs::path, std::weak_ptr<LockFile>> held;
  const std::scoped_lock lock(mutex);
  std::erase_if(held, [](const auto& entry) { return entry.second.expired(); });
  std::error_code ignored;
  std::weak_ptr<LockFile>& known = held[fs::canonical(folder, ignored)];
  if (std::shared_ptr<LockFile> own = known.lock()) return own;

  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (true) {
    auto file = std::make_shared<LockFile>(fs::absolute(folder) / ".lockstep.lock");
    if (file->try_lock()) {
      known = file;
      return file;
    }
    if (std::chrono::steady_clock::now() > deadline) return nullptr;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

void extend_file(const char* op, const std::string& path, std::string_view first,
                 std::string_view separator, std::string_view text) {
  while (true) {
    const Descriptor old(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (old.number() < 0) refuse_write(op, path);
    while (flock(old.number(), LOCK_EX) != 0 && errno == EINTR) continue;
    // The previous holder of the lock may have replaced the file. If so, lock the new one instead.
    if (struct stat status = {}; fstat(old.number(), &status) == 0 && status.st_nlink == 0)
      continue;

    const InputFile input(op, path);
    ReplacingFile output(op, path);
    const std::int64_t kept = input.starts_with(first) ? input.size() - 1 : 0;
    std::vector<std::byte> block(1 << 20);
    for (std::int64_t at = 0; at < kept; at += std::ssize(block)) {
      block.resize(std::min<std::int64_t>(std::ssize(block), kept - at));
      input.read(at, block);
      output.write(block);
    }
    output.write(std::as_bytes(std::span(kept == 0 ? first : separator)));
    output.write(std::as_bytes(std::span(text)));
    return output.commit();
  }
}

}  // namespace lockstep::detail::os
