#pragma once

// Every elementwise formula, with its derivative, written once for all devices.
// docs/architecture.md shows how to add one.

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <variant>

#include <lockstep/core/host_device.hpp>
#include <lockstep/core/scalar.hpp>

#define LOCKSTEP_FORMULA \
  template <class T>     \
  LOCKSTEP_HOST_DEVICE static

namespace lockstep::detail::functors {

/// The dtypes that a functor computes in. Integer inputs of a `Floats` functor become float32.
enum class Domain : std::uint8_t { All, Numbers, Floats };

/// What a derivative reads besides the incoming gradient `g`; autograd saves nothing else.
enum Reads : std::uint8_t {
  kNothing = 0,
  kA = 1,
  kB = 2,
  kResult = 4,
  kIsIdentity = 8,  ///< The derivative is 1, so `g` is passed on as it is.
};

/// `value(a)`, and `grad_a(g, saved)`, where `saved` is `a` or the result, as `grad_a_reads` says.
struct Unary {
  static constexpr int arity = 1;
  static constexpr Domain domain = Domain::Floats;
};

/// `value(a, b)`, `grad_a(g, a, b)` and `grad_b(g, a, b)`.
struct Binary {
  static constexpr int arity = 2;
  static constexpr Domain domain = Domain::All;
};

template <class F>
concept Differentiable = requires { F::grad_a_reads; };

struct Neg : Unary {
  static constexpr const char* name = "neg";
  static constexpr Domain domain = Domain::Numbers;
  static constexpr int grad_a_reads = kNothing;
  LOCKSTEP_FORMULA T value(T a) { return -a; }
  LOCKSTEP_FORMULA T grad_a(T g, T /*unused*/) { return -g; }
};

struct Relu : Unary {
  static constexpr const char* name = "relu";
  static constexpr Domain domain = Domain::Numbers;
  static constexpr int grad_a_reads = kResult;
  // Compared this way round, a NaN passes through instead of turning into 0.
  LOCKSTEP_FORMULA T value(T a) { return a <= T{0} ? T{0} : a; }
  LOCKSTEP_FORMULA T grad_a(T g, T result) { return result <= T{0} ? T{0} : g; }
};

struct Exp : Unary {
  static constexpr const char* name = "exp";
  static constexpr int grad_a_reads = kResult;
  LOCKSTEP_FORMULA T value(T a) { return std::exp(a); }
  LOCKSTEP_FORMULA T grad_a(T g, T result) { return g * result; }
};

struct Log : Unary {
  static constexpr const char* name = "log";
  static constexpr int grad_a_reads = kA;
  LOCKSTEP_FORMULA T value(T a) { return std::log(a); }
  LOCKSTEP_FORMULA T grad_a(T g, T a) { return g / a; }
};

struct Sqrt : Unary {
  static constexpr const char* name = "sqrt";
  static constexpr int grad_a_reads = kResult;
  LOCKSTEP_FORMULA T value(T a) { return std::sqrt(a); }
  LOCKSTEP_FORMULA T grad_a(T g, T result) { return g / (2 * result); }
};

struct Square : Unary {
  static constexpr const char* name = "square";
  static constexpr Domain domain = Domain::Numbers;
  static constexpr int grad_a_reads = kA;
  LOCKSTEP_FORMULA T value(T a) { return a * a; }
  LOCKSTEP_FORMULA T grad_a(T g, T a) { return 2 * a * g; }
};

struct Add : Binary {
  static constexpr const char* name = "add";
  static constexpr int grad_a_reads = kIsIdentity, grad_b_reads = kIsIdentity;
  LOCKSTEP_FORMULA T value(T a, T b) { return a + b; }
  LOCKSTEP_FORMULA T grad_a(T g, T /*a*/, T /*b*/) { return g; }
  LOCKSTEP_FORMULA T grad_b(T g, T /*a*/, T /*b*/) { return g; }
};

struct Sub : Binary {
  static constexpr const char* name = "sub";
  static constexpr Domain domain = Domain::Numbers;
  static constexpr int grad_a_reads = kIsIdentity, grad_b_reads = kNothing;
  LOCKSTEP_FORMULA T value(T a, T b) { return a - b; }
  LOCKSTEP_FORMULA T grad_a(T g, T /*a*/, T /*b*/) { return g; }
  LOCKSTEP_FORMULA T grad_b(T g, T /*a*/, T /*b*/) { return -g; }
};

struct Mul : Binary {
  static constexpr const char* name = "mul";
  static constexpr int grad_a_reads = kB, grad_b_reads = kA;
  LOCKSTEP_FORMULA T value(T a, T b) {
    if constexpr (std::is_same_v<T, bool>) {
      return a && b;
    } else {
      return a * b;
    }
  }
  LOCKSTEP_FORMULA T grad_a(T g, T /*a*/, T b) { return g * b; }
  LOCKSTEP_FORMULA T grad_b(T g, T a, T /*b*/) { return g * a; }
};

struct Div : Binary {
  static constexpr const char* name = "div";
  static constexpr Domain domain = Domain::Floats;
  static constexpr int grad_a_reads = kB, grad_b_reads = kA | kB;
  LOCKSTEP_FORMULA T value(T a, T b) { return a / b; }
  LOCKSTEP_FORMULA T grad_a(T g, T /*a*/, T b) { return g / b; }
  LOCKSTEP_FORMULA T grad_b(T g, T a, T b) { return -g * (a / b / b); }
};

/// Comparisons give bool and have no derivative. `a > b` is `Less` with its operands swapped.
struct Comparison : Binary {};

struct Equal : Comparison {
  static constexpr const char* name = "eq";
  LOCKSTEP_FORMULA bool value(T a, T b) { return a == b; }
};

struct NotEqual : Comparison {
  static constexpr const char* name = "ne";
  LOCKSTEP_FORMULA bool value(T a, T b) { return a != b; }
};

struct Less : Comparison {
  static constexpr const char* name = "lt";
  LOCKSTEP_FORMULA bool value(T a, T b) { return a < b; }
};

struct LessEqual : Comparison {
  static constexpr const char* name = "le";
  LOCKSTEP_FORMULA bool value(T a, T b) { return a <= b; }
};

/// The functors that back ends compile into kernels.
using Any = std::variant<Neg, Relu, Exp, Log, Sqrt, Square, Add, Sub, Mul, Div, Equal, NotEqual,
                         Less, LessEqual>;

/// Converts between dtypes. C++ leaves a float outside the integer's range undefined; here it is
/// int64's lowest value, as on x86, and uint8 takes the low byte.
template <class To, class From>
LOCKSTEP_HOST_DEVICE To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    const bool fits = value >= From{-0x1p63} && value < From{0x1p63};
    return static_cast<To>(fits ? static_cast<std::int64_t>(value) : INT64_MIN);
  } else {
    return static_cast<To>(value);
  }
}

template <class To>
To convert(const Scalar& value) {
  return is_floating_point(value.dtype()) ? convert<To>(value.real()) : convert<To>(value.whole());
}

}  // namespace lockstep::detail::functors
