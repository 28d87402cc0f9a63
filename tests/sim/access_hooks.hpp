#pragma once

// The functions that GCC calls from code that it has compiled with -fsanitize=thread. They are
// defined here, in place of a sanitizer. So the simulator sees every address that a kernel touches,
// even through a pointer inside a struct.
//
// -fsanitize=address has such hooks too, but it leaves out a store to an address just loaded.

#include <cstddef>
#include <cstdint>

namespace sim {

struct MemoryAccess {
  const void* instruction;
  const void* address;
  std::size_t bytes;
  bool write, must_be_aligned;
};

/// Defined in kernels.cpp, the only file that includes this one, so that it can be inlined.
inline void on_access(const MemoryAccess& access);

}  // namespace sim

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
// NOLINTBEGIN(bugprone-macro-parentheses, readability-non-const-parameter)
// NOLINTBEGIN(misc-definitions-in-headers)

#define SIM_HOOKS(bytes)                                                        \
  extern "C" void __tsan_read##bytes(const void* address) {                     \
    sim::on_access({__builtin_return_address(0), address, bytes, false, true}); \
  }                                                                             \
  extern "C" void __tsan_write##bytes(const void* address) {                    \
    sim::on_access({__builtin_return_address(0), address, bytes, true, true});  \
  }
SIM_HOOKS(1)
SIM_HOOKS(2)
SIM_HOOKS(4)
SIM_HOOKS(8)
SIM_HOOKS(16)

extern "C" void __tsan_read_range(const void* address, std::size_t bytes) {
  sim::on_access({__builtin_return_address(0), address, bytes, false, false});
}
extern "C" void __tsan_write_range(const void* address, std::size_t bytes) {
  sim::on_access({__builtin_return_address(0), address, bytes, true, false});
}

// Only the host code in .cu files calls the rest. GCC leaves atomic operations to the hooks.

extern "C" void __tsan_init() {}
extern "C" void __tsan_vptr_update(void** /*place*/, void* /*table*/) {}

#define SIM_ATOMIC_HOOKS(bits, T)                                                 \
  extern "C" T __tsan_atomic##bits##_load(const T* place, int /*order*/) {        \
    return __atomic_load_n(place, __ATOMIC_SEQ_CST);                              \
  }                                                                               \
  extern "C" T __tsan_atomic##bits##_fetch_add(T* place, T step, int /*order*/) { \
    return __atomic_fetch_add(place, step, __ATOMIC_SEQ_CST);                     \
  }                                                                               \
  extern "C" T __tsan_atomic##bits##_fetch_sub(T* place, T step, int /*order*/) { \
    return __atomic_fetch_sub(place, step, __ATOMIC_SEQ_CST);                     \
  }
SIM_ATOMIC_HOOKS(8, std::uint8_t)
SIM_ATOMIC_HOOKS(32, std::uint32_t)
SIM_ATOMIC_HOOKS(64, std::uint64_t)

extern "C" bool __tsan_atomic32_compare_exchange_weak(std::uint32_t* place, std::uint32_t* expected,
                                                      std::uint32_t wanted, int /*order*/,
                                                      int /*order_on_failure*/) {
  return __atomic_compare_exchange_n(place, expected, wanted, true, __ATOMIC_SEQ_CST,
                                     __ATOMIC_SEQ_CST);
}

// NOLINTEND(misc-definitions-in-headers)
// NOLINTEND(bugprone-macro-parentheses, readability-non-const-parameter)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
