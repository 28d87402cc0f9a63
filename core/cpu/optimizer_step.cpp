// The CPU's optimizer step: one vectorised loop over each parameter.

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/simd.hpp>

namespace lockstep::detail::cpu {
namespace {

template <class T, class Rule>
void step_slot(Rule rule, const StepSlot& slot) {
  const auto pointers = StepPointers<T>::of(slot);
  parallel_for(slot.parameter.numel(), 1, [&](std::int64_t begin, std::int64_t end) {
    vectorized([=] {
#pragma omp simd
      for (std::int64_t i = begin; i < end; ++i) pointers.step(rule, i);
    });
  });
}

}  // namespace

void CpuBackend::optimizer_step(const StepRule& rule, std::span<const StepSlot> slots) {
  for (const StepSlot& slot : slots) {
    with_float_type(slot.parameter.dtype(), [&]<class T>(T /*zero*/) {
      std::visit([&](const auto& chosen) { step_slot<T>(chosen.value, slot); }, rule);
    });
  }
}

}  // namespace lockstep::detail::cpu
