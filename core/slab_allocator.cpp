// A slab has up to 64 slots, so a set of its slots is one word. A thread takes all the free slots
// of a slab at once. It then hands those out, and takes back that slab's objects, without a lock.

#include <array>
#include <bit>
#include <cstdint>
#include <mutex>
#include <new>
#include <utility>

#include <lockstep/core/slab_allocator.hpp>

namespace lockstep::detail {
namespace {

/// A slot's size is a multiple of this. With whole cache lines, no two threads write to one line.
constexpr std::size_t kSlotUnit = 64;
constexpr std::size_t kSlotSizes = 16;

bool uses_slabs([[maybe_unused]] std::size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  return false;  // AddressSanitizer can check only the objects that come from `new`.
#else
  return bytes > 0 && bytes <= kSlotSizes * kSlotUnit;
#endif
}

/// The start of a slab. Its slots follow.
struct alignas(kSlotUnit) Slab {
  std::uint64_t free_slots;  ///< Those that hold no object, and that no thread has taken.
  Slab* next;
};

/// The layout of the slabs for objects of one size.
struct SizeClass {
  explicit SizeClass(std::size_t bytes)
      : index((bytes - 1) / kSlotUnit),
        slot_bytes((index + 1) * kSlotUnit),
        slab_bytes(std::bit_floor(64 * slot_bytes)) {}

  /// A slab is aligned to its size, so that an object's address gives its slab.
  std::align_val_t alignment() const { return std::align_val_t{slab_bytes}; }
  std::uint64_t all_slots() const {
    return (std::uint64_t{1} << (slab_bytes - sizeof(Slab)) / slot_bytes) - 1;
  }

  std::size_t index, slot_bytes, slab_bytes;
};

/// For each size, a list of the slabs that have free slots. It is never destroyed, because a static
/// tensor may outlive it otherwise.
struct SharedSlabs {
  static SharedSlabs& get() {
    static auto* const slabs = new SharedSlabs;
    return *slabs;
  }

  std::mutex mutex;
  std::array<Slab*, kSlotSizes> first{};
};

/// Some free slots of one slab.
struct Slots {
  Slab* slab = nullptr;
  std::uint64_t bits = 0;
};

thread_local std::array<Slots, kSlotSizes> slots_of_thread;
/// Set once the thread's slots have been given back. Its last destructors may still use tensors.
thread_local bool thread_is_ending = false;

void give_back_slots(std::size_t index, Slots slots) {
  if (slots.bits == 0) return;
  SharedSlabs& shared = SharedSlabs::get();
  const std::scoped_lock lock(shared.mutex);
  if (slots.slab->free_slots == 0)
    slots.slab->next = std::exchange(shared.first[index], slots.slab);
  slots.slab->free_slots |= slots.bits;
}

void give_back_slots_of_thread() {
  for (std::size_t i = 0; i < kSlotSizes; ++i)
    give_back_slots(i, std::exchange(slots_of_thread[i], {}));
}

[[gnu::noinline]] Slots take_slots(SizeClass size) {
  struct AtThreadExit {
    ~AtThreadExit() {
      give_back_slots_of_thread();
      thread_is_ending = true;
    }
  };
  if (!thread_is_ending) {
    thread_local const AtThreadExit at_exit;
  }

  SharedSlabs& shared = SharedSlabs::get();
  const std::scoped_lock lock(shared.mutex);
  Slab*& first = shared.first[size.index];
  if (first == nullptr)
    first = new (::operator new(size.slab_bytes, size.alignment())) Slab{size.all_slots(), nullptr};
  Slab* slab = std::exchange(first, first->next);
  return {slab, std::exchange(slab->free_slots, 0)};
}

}  // namespace

void* slab_allocate(std::size_t bytes) {
  if (!uses_slabs(bytes)) return ::operator new(bytes);
  const SizeClass size(bytes);
  Slots& slots = slots_of_thread[size.index];
  if (slots.bits == 0) slots = take_slots(size);
  std::byte* const object =
      reinterpret_cast<std::byte*>(slots.slab + 1) + std::countr_zero(slots.bits) * size.slot_bytes;
  slots.bits &= slots.bits - 1;
  if (thread_is_ending) give_back_slots_of_thread();
  return object;
}

void slab_release(void* object, std::size_t bytes) noexcept {
  if (!uses_slabs(bytes)) return ::operator delete(object);
  const SizeClass size(bytes);
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(object) & (size.slab_bytes - 1);
  const Slots freed{reinterpret_cast<Slab*>(static_cast<std::byte*>(object) - offset),
                    std::uint64_t{1} << (offset - sizeof(Slab)) / size.slot_bytes};
  Slots& own = slots_of_thread[size.index];
  if (own.slab == freed.slab) {
    own.bits |= freed.bits;
  } else {
    give_back_slots(size.index, freed);
  }
}

std::size_t release_empty_slabs() {
  give_back_slots_of_thread();
  SharedSlabs& shared = SharedSlabs::get();
  const std::scoped_lock lock(shared.mutex);
  std::size_t released = 0;
  for (std::size_t i = 0; i < kSlotSizes; ++i) {
    const SizeClass size((i + 1) * kSlotUnit);
    for (Slab** link = &shared.first[i]; *link != nullptr;) {
      if ((*link)->free_slots != size.all_slots()) {
        link = &(*link)->next;
        continue;
      }
      ::operator delete(std::exchange(*link, (*link)->next), size.alignment());
      released += size.slab_bytes;
    }
  }
  return released;
}

}  // namespace lockstep::detail
