#pragma once

// Memory for the small objects that every op makes, such as tensors' handles and the graph's nodes.
//
// Objects of one size are cut from a slab, in the order of their addresses. So the objects of one
// step lie in the order in which it uses them, and the CPU fetches them ahead of time. `malloc`
// scatters them, which makes each op several times slower once a graph has outgrown the caches.
//
// Any thread may free an object, whichever thread made it.

#include <cstddef>

namespace lockstep::detail {

/// Returns `bytes` of memory, aligned as `new` aligns it. Throws `std::bad_alloc` if there is none.
void* slab_allocate(std::size_t bytes);
/// Keeps that memory for reuse. `bytes` must be the size that was passed to `slab_allocate`.
void slab_release(void* object, std::size_t bytes) noexcept;
/// Returns the slabs that hold no objects to the system. Returns how many bytes that was.
std::size_t release_empty_slabs();

/// Makes a container, or `std::allocate_shared`, use slabs.
template <class T>
struct SlabAllocator {
  using value_type = T;

  SlabAllocator() = default;
  template <class Other>
  SlabAllocator(SlabAllocator<Other> /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(slab_allocate(count * sizeof(T))); }
  void deallocate(T* objects, std::size_t count) { slab_release(objects, count * sizeof(T)); }
  bool operator==(const SlabAllocator&) const = default;
};

/// Makes `new` use slabs for the class that derives from this one.
struct SlabAllocated {
  // NOLINTNEXTLINE(misc-new-delete-overloads, cert-dcl54-cpp): the sized `delete` is its match.
  static void* operator new(std::size_t bytes) { return slab_allocate(bytes); }
  static void operator delete(void* object, std::size_t bytes) { slab_release(object, bytes); }
};

}  // namespace lockstep::detail
