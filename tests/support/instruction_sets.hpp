#pragma once

// Running a check under several of the CPU's instruction sets.

#include <functional>

#include <lockstep/core/cpu/simd.hpp>

#include "support/support.hpp"

namespace test {

/// Calls `check` under each instruction set from `lowest` up. One that this CPU lacks is a skip.
inline void with_each_isa(lockstep::detail::cpu::Isa lowest, const std::function<void()>& check) {
  namespace cpu = lockstep::detail::cpu;
  const cpu::Isa before = cpu::active_isa();
  for (const cpu::Isa isa : {cpu::Isa::Portable, cpu::Isa::Avx2, cpu::Isa::Avx512}) {
    if (isa < lowest) continue;
    if (isa > cpu::best_isa()) {
      skip(isa == cpu::Isa::Avx2 ? "this CPU lacks AVX2" : "this CPU lacks AVX-512");
      continue;
    }
    cpu::use_isa(isa);
    check();
  }
  cpu::use_isa(before);
}

}  // namespace test
