#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/kernels/functors.hpp>
#include <lockstep/distributed/backends/combine.hpp>

namespace lockstep::detail {
namespace {

template <class T, class Function>
void fold(Function function, std::span<const std::byte* const> inputs, T* out, std::int64_t count) {
  const T* left = reinterpret_cast<const T*>(inputs[0]);
  for (const std::byte* input : inputs.subspan(1)) {
    const T* right = reinterpret_cast<const T*>(input);
    cpu::vectorized([=] {
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i)
        out[i] = T(function(widen(left[i]), widen(right[i])));
    });
    left = out;
  }
}

}  // namespace

void combine(dist::ReduceOp op, DType dtype, std::span<const std::byte* const> inputs,
             std::span<std::byte> out) {
  using enum dist::ReduceOp;
  with_type(dtype, [&]<class T>(T /*zero*/) {
    T* results = reinterpret_cast<T*>(out.data());
    const auto count = static_cast<std::int64_t>(out.size() / sizeof(T));
    const auto with = [&](auto function) { fold(function, inputs, results, count); };
    switch (op) {
      case Sum:
      case Avg: with([](auto a, auto b) { return functors::Add::value(a, b); }); break;
      case Product: with([](auto a, auto b) { return functors::Mul::value(a, b); }); break;
      // These two keep a NaN from any rank.
      case Min: with([](auto a, auto b) { return functors::AtMost::value(a, b); }); break;
      case Max: with([](auto a, auto b) { return functors::AtLeast::value(a, b); }); break;
    }
  });
  if (op == Avg) divide_sums(dtype, out, std::ssize(inputs));
}

void divide_sums(DType dtype, std::span<std::byte> sums, std::int64_t ranks) {
  with_type(dtype, [&]<class T>(T /*zero*/) {
    if constexpr (!std::is_integral_v<T>) {
      T* values = reinterpret_cast<T*>(sums.data());
      const auto count = static_cast<std::int64_t>(sums.size() / sizeof(T));
      cpu::vectorized([=, divisor = static_cast<Wide<T>>(ranks)] {
        for (std::int64_t i = 0; i < count; ++i) values[i] = T(widen(values[i]) / divisor);
      });
    }
  });
}

}  // namespace lockstep::detail
