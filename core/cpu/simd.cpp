#include <algorithm>
#include <atomic>

#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>

namespace lockstep::detail::cpu {
namespace {

Isa widest_allowed() {
  const std::string name = os::get_env("LOCKSTEP_CPU_ISA").value_or("avx512");
  if (name == "avx512") return Isa::Avx512;
  if (name == "avx2") return Isa::Avx2;
  if (name == "portable") return Isa::Portable;
  fail("[LOCKSTEP_CPU_ISA] {} is not one of portable, avx2 and avx512", quote(name));
}

// This is not inlined, so that `active_isa`, which every kernel calls, stays a few instructions.
[[gnu::noinline]] Isa default_isa() { return std::min(best_isa(), widest_allowed()); }

std::atomic<Isa>& chosen_isa() {
  static std::atomic<Isa> isa = default_isa();
  return isa;
}

}  // namespace

Isa best_isa() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    return Isa::Avx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return Isa::Avx2;
#endif
  return Isa::Portable;
}

Isa active_isa() { return chosen_isa().load(std::memory_order_relaxed); }

void use_isa(Isa isa) { chosen_isa() = std::min(isa, best_isa()); }

}  // namespace lockstep::detail::cpu
