#include <algorithm>
#include <new>

#include <sys/mman.h>

#include <lockstep/core/page_heap.hpp>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace lockstep::detail {
namespace {

void unmap_pages(std::byte* start, std::int64_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);  // Something else may be mapped here later.
#endif
  munmap(start, bytes);
}

}  // namespace

PageHeap::~PageHeap() {
  shrink();
  drop_reservation();
}

void* PageHeap::take(std::int64_t bytes) {
  const auto range =
      std::ranges::find_if(free_, [&](const auto& entry) { return entry.second >= bytes; });
  if (range == free_.end()) return nullptr;
  auto rest = free_.extract(range);
  std::byte* const block = rest.key();
  rest.key() += bytes;
  rest.mapped() -= bytes;
  if (rest.mapped() > 0) free_.insert(std::move(rest));
  free_bytes_ -= bytes;
  return block;
}

void PageHeap::give_back(void* block, std::int64_t bytes) {
  const auto merge_with_next = [&](auto range) {
    const auto next = std::next(range);
    if (next == free_.end() || range->first + range->second != next->first) return;
    range->second += next->second;
    free_.erase(next);
  };
  auto* const start = static_cast<std::byte*>(block);
  try {
    const auto range = free_.emplace(start, bytes).first;
    free_bytes_ += bytes;
    merge_with_next(range);
    if (range != free_.begin()) merge_with_next(std::prev(range));
  } catch (const std::bad_alloc&) {
    unmap_pages(start, bytes);  // The map cannot grow, and a destructor must not throw.
  }
}

bool PageHeap::grow(std::int64_t bytes) {
  // A free range at the heap's end needs only to be made longer.
  std::int64_t more = bytes;
  if (const auto after = free_.lower_bound(reserved_); after != free_.begin()) {
    const auto& [start, size] = *std::prev(after);
    if (start + size == reserved_) more -= size;
  }
  if (more > reserved_bytes_) {
    // Addresses cost nothing, so reserve plenty. That fails if the process has a limit on them.
    constexpr std::int64_t kPlenty = std::int64_t{64} << 30;
    more = bytes;
    if (!reserve(more + kPlenty) && !reserve(more)) return false;
  }
  if (mprotect(reserved_, more, PROT_READ | PROT_WRITE) != 0) return false;
  give_back(reserved_, more);
  reserved_ += more;
  reserved_bytes_ -= more;
  return true;
}

void PageHeap::shrink() {
  for (const auto& [start, size] : free_) unmap_pages(start, size);
  free_.clear();
  free_bytes_ = 0;
}

bool PageHeap::reserve(std::int64_t bytes) {
  drop_reservation();
  void* mapped = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return false;
  // Huge pages save page faults and TLB misses. This is only advice, so it may fail.
  madvise(mapped, bytes, MADV_HUGEPAGE);
  reserved_ = static_cast<std::byte*>(mapped);
  reserved_bytes_ = bytes;
  return true;
}

void PageHeap::drop_reservation() {
  if (reserved_bytes_ > 0) munmap(reserved_, reserved_bytes_);
  reserved_ = nullptr;
  reserved_bytes_ = 0;
}

}  // namespace lockstep::detail
