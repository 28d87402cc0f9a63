#pragma once

// One plain loop, compiled for several instruction sets and chosen at run time.
//
// The library is built without fused multiply-add contraction, and no loop here reorders a sum,
// so every instruction set gives the same bits. float32 matrix products are not made this way.

#include <cstdint>

namespace lockstep::detail::cpu {

enum class Isa : std::uint8_t { Portable, Avx2, Avx512 };

/// The widest set that this CPU runs.
Isa best_isa();
/// The set in use: the best one, unless LOCKSTEP_CPU_ISA or `use_isa` has lowered it.
Isa active_isa();
void use_isa(Isa isa);

#ifdef __x86_64__

// `flatten` inlines the loop, and all that it calls, into a function built for the wider set.
template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] void run_with_avx2(Loop loop) {
  loop();
}

template <class Loop>
[[gnu::target("avx512f,avx512vl,avx512bw,avx512dq"), gnu::flatten]] void run_with_avx512(
    Loop loop) {
  loop();
}

/// Runs `loop()`. It should capture by value, so that the compiler can keep those in registers.
template <class Loop>
void vectorized(Loop loop) {
  switch (active_isa()) {
    case Isa::Avx512: return run_with_avx512(loop);
    case Isa::Avx2: return run_with_avx2(loop);
    case Isa::Portable: return loop();
  }
}

#else

template <class Loop>
void vectorized(Loop loop) {
  loop();
}

#endif

}  // namespace lockstep::detail::cpu
