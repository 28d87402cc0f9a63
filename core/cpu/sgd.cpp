#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/cpu/simd.hpp>

namespace lockstep::detail::cpu {
namespace {

template <class T>
void step_range(SgdRule<T> rule, const SgdSlot& slot, std::int64_t begin, std::int64_t end) {
  T* parameter = slot.parameter.data<T>();
  const T* gradient = slot.gradient.data<T>();
  T* velocity = slot.velocity.defined() ? slot.velocity.data<T>() : nullptr;
  vectorized([=, first_step = slot.first_step] {
    if (velocity == nullptr) {
#pragma omp simd
      for (std::int64_t i = begin; i < end; ++i) rule.step(parameter[i], gradient[i]);
    } else {
#pragma omp simd
      for (std::int64_t i = begin; i < end; ++i) {
        rule.step(parameter[i], gradient[i], velocity[i], first_step);
      }
    }
  });
}

}  // namespace

void CpuBackend::sgd_step(const SgdRule<double>& rule, std::span<const SgdSlot> slots) {
  for (const SgdSlot& slot : slots) {
    with_float_type(slot.parameter.dtype(), [&]<class T>(T /*zero*/) {
      parallel_for(slot.parameter.numel(), 1, [&](std::int64_t begin, std::int64_t end) {
        step_range(rule.as<T>(), slot, begin, end);
      });
    });
  }
}

}  // namespace lockstep::detail::cpu
