#include <cstdlib>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

void* cpu::HostAllocator::system_allocate(std::int64_t bytes) {
  constexpr std::size_t kCacheLine = 64;
  return std::aligned_alloc(kCacheLine, bytes);
}

void cpu::HostAllocator::system_release(void* block) { std::free(block); }

void cpu::CpuBackend::refuse() {
  fail("[CPU] the CPU runs its work at once, so it has none to capture or to overlap with a copy");
}

Backend& cpu_backend() {
  static Backend* const instance = [] {
    // Read LOCKSTEP_CPU_ISA now. A bad value throws, which must not happen on a kernel's threads.
    cpu::active_isa();
    return new cpu::CpuBackend;
  }();
  return *instance;
}

}  // namespace lockstep::detail
