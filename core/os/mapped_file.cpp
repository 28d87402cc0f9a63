#include <cstring>

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/mapped_file.hpp>

namespace lockstep::detail::os {

// A mapping keeps the page tables of all that was ever read through it, and those would grow with
// the file. So the mapping of a large file is replaced from time to time. The pages themselves stay
// in the page cache.
std::shared_ptr<std::byte> MappedFile::mapping_for(std::int64_t bytes) const {
  constexpr std::int64_t kMaxTouchedBytes = std::int64_t{256} << 20;
  constexpr std::int64_t kBytesPerFault = 65536;  // Linux maps the neighbours of a page too.
  const std::int64_t size = file_.size();
  const std::scoped_lock lock(mutex_);
  if (!mapping_ || (touched_bytes_ > kMaxTouchedBytes && size > kMaxTouchedBytes)) {
    void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file_.descriptor(), 0);
    if (start == MAP_FAILED) file_.refuse("cannot be mapped into memory: " + last_error());
    mapping_ = {static_cast<std::byte*>(start), [size](std::byte* old) { munmap(old, size); }};
    touched_bytes_ = 0;
    // Without this, each fault would read megabytes of other samples from the disk.
    madvise(start, size, MADV_RANDOM);
  }
  touched_bytes_ += bytes + kBytesPerFault;
  return mapping_;
}

void MappedFile::read(std::int64_t offset, std::span<std::byte> out) const {
  if (out.empty()) return;
  // Touching a page beyond the end would kill the process with SIGBUS.
  if (struct stat status = {};
      fstat(file_.descriptor(), &status) != 0 || status.st_size < file_.size())
    file_.refuse("has been cut short since it was opened");
  const std::shared_ptr<std::byte> mapping = mapping_for(std::ssize(out));
  // Ask for all the pages at once, so that the disk gets one request instead of one for each.
  const std::int64_t into_page = offset % getpagesize();
  madvise(mapping.get() + offset - into_page, into_page + out.size(), MADV_WILLNEED);
  std::memcpy(out.data(), mapping.get() + offset, out.size());
}

}  // namespace lockstep::detail::os
