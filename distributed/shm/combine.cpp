#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/functors.hpp>
#include <lockstep/distributed/shm/combine.hpp>

namespace lockstep::detail::shm {
namespace {

template <class T, class Function>
void fold(Function function, std::span<const std::byte* const> inputs, T* out, std::int64_t count) {
  const T* left = reinterpret_cast<const T*>(inputs[0]);
  for (const std::byte* input : inputs.subspan(1)) {
    const T* right = reinterpret_cast<const T*>(input);
    cpu::vectorized([=] {
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) out[i] = function(left[i], right[i]);
    });
    left = out;
  }
}

template <class T>
bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}

}  // namespace

void combine(dist::ReduceOp op, DType dtype, std::span<const std::byte* const> inputs,
             std::byte* out, std::int64_t count) {
  using enum dist::ReduceOp;
  with_type(dtype, [&]<class T>(T /*zero*/) {
    T* results = reinterpret_cast<T*>(out);
    const auto with = [&](auto function) { fold(function, inputs, results, count); };
    switch (op) {
      case Sum:
      case Avg: with([](T a, T b) { return functors::Add::value(a, b); }); break;
      case Product: with([](T a, T b) { return functors::Mul::value(a, b); }); break;
      // A NaN on any rank shows in the result.
      case Min: with([](T a, T b) { return a < b || is_nan(a) ? a : b; }); break;
      case Max: with([](T a, T b) { return a > b || is_nan(a) ? a : b; }); break;
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (op != Avg) return;
      cpu::vectorized([=, ranks = static_cast<T>(inputs.size())] {
        for (std::int64_t i = 0; i < count; ++i) results[i] /= ranks;
      });
    }
  });
}

}  // namespace lockstep::detail::shm
