#include <cstdlib>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/simd.hpp>

namespace lockstep::detail {

void* cpu::HostAllocator::system_allocate(std::int64_t bytes) {
  constexpr std::size_t kCacheLine = 64;
  return std::aligned_alloc(kCacheLine, bytes);
}

void cpu::HostAllocator::system_release(void* block) { std::free(block); }

Backend& cpu_backend() {
  static Backend* const instance = [] {
    cpu::active_isa();  // A bad LOCKSTEP_CPU_ISA must throw here, not inside a kernel's threads.
    return new cpu::CpuBackend;
  }();
  return *instance;
}

}  // namespace lockstep::detail
