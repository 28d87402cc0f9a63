#pragma once

// Compiles a plain loop for several instruction sets, and chooses among them at run time.
//
// Every instruction set gives the same bits, because the compiler is not allowed to fuse a multiply
// with an add, and no loop reorders a sum. The exception is float32 matrix products, which have
// their own kernels.

#include <cstdint>

namespace lockstep::detail::cpu {

/// The instruction sets, from the narrowest vectors to the widest.
enum class Isa : std::uint8_t { Portable, Avx2, Avx512 };

/// The widest instruction set that this CPU supports.
Isa best_isa();
/// The instruction set in use. It is `best_isa()`, unless LOCKSTEP_CPU_ISA or `use_isa` has chosen
/// a narrower one. Throws if that variable has an unknown value.
Isa active_isa();
/// Switches the whole process to `isa`, or to `best_isa()` if that is narrower.
void use_isa(Isa isa);

#ifdef __x86_64__

// `flatten` inlines the loop and everything that it calls, so all of it is compiled for `target`.
template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] void run_with_avx2(Loop loop) {
  loop();
}

template <class Loop>
[[gnu::target("avx512f,avx512vl,avx512bw,avx512dq"), gnu::flatten]] void run_with_avx512(
    Loop loop) {
  loop();
}

/// Runs `loop()`, compiled for the active instruction set. The lambda should capture by value, so
/// that the compiler can keep its variables in registers.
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
