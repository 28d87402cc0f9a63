#pragma once

// How a backend gets from an elementwise op chosen at run time to the code of its functor.

#include <lockstep/core/array.hpp>
#include <lockstep/core/kernels/convert.hpp>
#include <lockstep/core/kernels/functors.hpp>

namespace lockstep::detail {

/// Names what an elementwise kernel computes: a functor's value, or its gradient by input a or b. A
/// gradient takes the incoming gradient as its first input.
struct Formula {
  enum class Part : std::uint8_t { Value, GradA, GradB };

  functors::Any functor;
  Part part = Part::Value;
};

/// An input of an elementwise kernel: an array, or a number that is passed as a kernel argument.
struct Operand {
  Operand() = default;
  Operand(Array array) : array(std::move(array)) {}
  Operand(Scalar number) : number(number) {}

  bool is_number() const { return !array.defined(); }
  DType dtype() const { return is_number() ? number.dtype() : array.dtype(); }

  Array array;
  Scalar number = 0;
};

/// Wraps one part of functor `F` as a function of three inputs, and ignores those that it does not
/// need. A backend can then use one loop for all functors.
template <class F, Formula::Part part>
struct Apply {
  template <class T>
  LOCKSTEP_HOST_DEVICE auto operator()(T x, [[maybe_unused]] T y, [[maybe_unused]] T z) const {
    if constexpr (std::is_same_v<T, BFloat16>) {
      using Out = std::conditional_t<std::is_base_of_v<functors::Comparison, F>, bool, BFloat16>;
      return Out(Apply{}(widen(x), widen(y), widen(z)));
    } else if constexpr (part == Formula::Part::GradB) {
      return F::grad_b(x, y, z);
    } else if constexpr (part == Formula::Part::GradA && F::arity == 2) {
      return F::grad_a(x, y, z);
    } else if constexpr (part == Formula::Part::GradA) {
      return F::grad_a(x, y);
    } else if constexpr (F::arity == 3) {
      return F::value(x, y, z);
    } else if constexpr (F::arity == 2) {
      return F::value(x, y);
    } else {
      return F::value(x);
    }
  }
};

/// Calls `launch(Apply<F, part>{}, T{})`, with the types that `formula` and `dtype` name. Only the
/// combinations that a functor supports are compiled. For any other, it does nothing.
template <class Launch>
void with_formula(const Formula& formula, DType dtype, const Launch& launch) {
  using enum Formula::Part;
  using functors::Domain;
  const auto launch_part = [&]<class F, class T>(F /*functor*/, T zero) {
    constexpr bool kFloat = std::is_floating_point_v<T> ||
                            (std::is_same_v<T, BFloat16> && functors::kHasBFloat16Kernel<F>);
    if constexpr (kFloat && functors::Differentiable<F>) {
      if (formula.part == GradA) return launch(Apply<F, GradA>{}, zero);
      if constexpr (F::arity == 2) {
        if (formula.part == GradB) return launch(Apply<F, GradB>{}, zero);
      }
    }
    if constexpr (kFloat || (std::is_integral_v<T> &&
                             (F::domain == Domain::All ||
                              (F::domain == Domain::Numbers && !std::is_same_v<T, bool>)))) {
      launch(Apply<F, Value>{}, zero);
    }
  };
  std::visit(
      [&](auto functor) { with_type(dtype, [&](auto zero) { launch_part(functor, zero); }); },
      formula.functor);
}

}  // namespace lockstep::detail
