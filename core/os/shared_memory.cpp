#include <cerrno>
#include <climits>

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/shared_memory.hpp>
#include <lockstep/core/os/signals.hpp>

namespace lockstep::detail::os {
namespace {

struct flock lock_on_byte(int position) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = position, .l_len = 1, .l_pid = 0};
}

std::shared_ptr<std::byte> map_range(const Descriptor& file, int flags, std::int64_t offset,
                                     std::int64_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file.number(), offset);
  if (start == MAP_FAILED) {
    fail("[dist] cannot map {} bytes of shared memory: {}", bytes, last_error());
  }
  return {static_cast<std::byte*>(start), [bytes](std::byte* mapped) { munmap(mapped, bytes); }};
}

}  // namespace

SharedMemory::SharedMemory() : file_(memfd_create("lockstep", MFD_CLOEXEC)) {
  if (file_.number() < 0 || fchmod(file_.number(), S_IRUSR | S_IWUSR) != 0) {
    fail("[dist] cannot create shared memory: {}", last_error());
  }
}

SharedMemory::SharedMemory(int inherited_descriptor) : file_(inherited_descriptor) {
  // Set close-on-exec again, so that programs which this process starts do not inherit it.
  if (fcntl(file_.number(), F_SETFD, FD_CLOEXEC) != 0) {
    fail("[dist] the job's shared memory was closed before dist::run: {}", last_error());
  }
}

std::shared_ptr<std::byte> SharedMemory::map(std::int64_t offset, std::int64_t bytes) const {
  const WriteSignalGuard guard;
  while (fallocate(file_.number(), 0, offset, bytes) != 0) {
    if (errno == EINTR) continue;
    const char* remedy = errno == EFBIG ? "; raise `ulimit -f`, which limits it too" : "";
    fail("[dist] cannot reserve {} bytes of shared memory: {}{}", bytes, last_error(), remedy);
  }
  return map_range(file_, MAP_SHARED, offset, bytes);
}

std::shared_ptr<std::byte> SharedMemory::map_private() const {
  struct stat status = {};
  fstat(file_.number(), &status);
  return map_range(file_, MAP_PRIVATE | MAP_NORESERVE, 0, status.st_size);
}

void SharedMemory::discard(std::int64_t offset, std::int64_t bytes) const {
  fallocate(file_.number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes);
}

bool SharedMemory::hold(int lock) const {
  struct flock byte = lock_on_byte(lock);
  if (fcntl(file_.number(), F_SETLK, &byte) == 0) return true;
  if (errno == EAGAIN || errno == EACCES) return false;
  fail("[dist] cannot lock shared memory: {}", last_error());
}

bool SharedMemory::is_held_by_another(int lock) const {
  struct flock byte = lock_on_byte(lock);
  return fcntl(file_.number(), F_GETLK, &byte) != 0 || byte.l_type != F_UNLCK;
}

// This calls futex directly, since std::atomic::wait has no timeout and works within one process.
void futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t seen,
                std::chrono::nanoseconds limit) {
  const timespec duration{limit.count() / std::nano::den, limit.count() % std::nano::den};
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, &duration, nullptr, 0);
}

void futex_wake_all(std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void spin_hint() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace lockstep::detail::os
