#pragma once

// The formula of every elementwise op, with its derivative, written once for all devices.
// docs/architecture.md shows how to add one.

#include <cmath>
#include <cstdint>
#include <type_traits>
#include <variant>

#include <lockstep/core/host_device.hpp>
#include <lockstep/core/kernels/float_math.hpp>

#define LOCKSTEP_FORMULA \
  template <class T>     \
  LOCKSTEP_HOST_DEVICE static

namespace lockstep::detail::functors {

/// The dtypes that a functor computes in. `Numbers` is all but bool. The integer inputs of a
/// `Floats` functor are converted to float32.
enum class Domain : std::uint8_t { All, Numbers, Floats };

/// Flags for the values that a derivative needs besides the incoming gradient `g`. Autograd saves
/// only those for the backward pass.
enum Reads : std::uint8_t {
  kNothing = 0,
  kA = 1,
  kB = 2,
  kResult = 4,
  kIsIdentity = 8,  ///< The derivative is 1, so `g` is passed on without running a kernel.
};

/// The base of functors that define `value(a)` and `grad_a(g, saved)`. `saved` is either `a` or the
/// result, as `grad_a_reads` says.
struct Unary {
  static constexpr int arity = 1;
  static constexpr Domain domain = Domain::Floats;
};

/// The base of functors that define `value(a, b)`, `grad_a(g, a, b)` and `grad_b(g, a, b)`.
struct Binary {
  static constexpr int arity = 2;
  static constexpr Domain domain = Domain::All;
};

/// The base of functors that define only `value(a, b, c)`. An op that uses one must supply its own
/// backward.
struct Ternary {
  static constexpr int arity = 3;
  static constexpr Domain domain = Domain::All;
};

template <class F>
concept Differentiable = requires { F::grad_a_reads; };

template <class T>
LOCKSTEP_HOST_DEVICE bool is_nan([[maybe_unused]] T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(value);
  } else {
    return false;
  }
}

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
  // A comparison with NaN is false, so this form returns NaN for NaN. `a > 0 ? a : 0` would not.
  LOCKSTEP_FORMULA T value(T a) { return a <= T{0} ? T{0} : a; }
  LOCKSTEP_FORMULA T grad_a(T g, T result) { return result <= T{0} ? T{0} : g; }
};

struct Exp : Unary {
  static constexpr const char* name = "exp";
  static constexpr int grad_a_reads = kResult;
  LOCKSTEP_FORMULA T value(T a) { return math::exp(a); }
  LOCKSTEP_FORMULA T grad_a(T g, T result) { return g * result; }
};

struct Log : Unary {
  static constexpr const char* name = "log";
  static constexpr int grad_a_reads = kA;
  LOCKSTEP_FORMULA T value(T a) { return math::log(a); }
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

/// `pow` with an exponent of 3.
struct Cube : Unary {
  static constexpr const char* name = "pow";
  static constexpr int grad_a_reads = kA;
  LOCKSTEP_FORMULA T value(T a) { return a * a * a; }
  LOCKSTEP_FORMULA T grad_a(T g, T a) { return g * (3 * (a * a)); }
};

/// `pow` with an exponent of -1/2.
struct Rsqrt : Unary {
  static constexpr const char* name = "pow";
  static constexpr int grad_a_reads = kA;
  LOCKSTEP_FORMULA T value(T a) { return 1 / std::sqrt(a); }
  LOCKSTEP_FORMULA T grad_a(T g, T a) { return g * (T(-0.5) / (a * std::sqrt(a))); }
};

struct Abs : Unary {
  static constexpr const char* name = "abs";
  static constexpr Domain domain = Domain::Numbers;
  static constexpr int grad_a_reads = kA;
  // 0 - a gives +0 for both +0 and -0, whereas -a would turn +0 into -0.
  LOCKSTEP_FORMULA T value(T a) { return a > T{0} ? a : T(T{0} - a); }
  LOCKSTEP_FORMULA T grad_a(T g, T a) { return g * T((a > 0) - (a < 0)); }
};

struct Sin : Unary {
  static constexpr const char* name = "sin";
  static constexpr int grad_a_reads = kA;
  LOCKSTEP_FORMULA T value(T a) { return math::sin(a); }
  LOCKSTEP_FORMULA T grad_a(T g, T a) { return g * math::cos(a); }
};

struct Cos : Unary {
  static constexpr const char* name = "cos";
  static constexpr int grad_a_reads = kA;
  LOCKSTEP_FORMULA T value(T a) { return math::cos(a); }
  LOCKSTEP_FORMULA T grad_a(T g, T a) { return -g * math::sin(a); }
};

struct Tanh : Unary {
  static constexpr const char* name = "tanh";
  static constexpr int grad_a_reads = kResult;
  LOCKSTEP_FORMULA T value(T a) { return math::tanh(a); }
  LOCKSTEP_FORMULA T grad_a(T g, T result) { return g * (1 - result * result); }
};

struct Sigmoid : Unary {
  static constexpr const char* name = "sigmoid";
  static constexpr int grad_a_reads = kResult;
  LOCKSTEP_FORMULA T value(T a) { return 1 / (1 + math::exp(-a)); }
  LOCKSTEP_FORMULA T grad_a(T g, T result) { return g * (1 - result) * result; }
};

struct Silu : Unary {
  static constexpr const char* name = "silu";
  static constexpr int grad_a_reads = kA;
  LOCKSTEP_FORMULA T value(T a) { return a * Sigmoid::value(a); }
  LOCKSTEP_FORMULA T grad_a(T g, T a) {
    const T p = Sigmoid::value(a);
    return g * (p + a * (1 - p) * p);
  }
};

/// a times the standard normal distribution's cumulative distribution function at a.
struct Gelu : Unary {
  static constexpr const char* name = "gelu";
  static constexpr int grad_a_reads = kA;
  LOCKSTEP_FORMULA T pdf(T a) { return math::exp(-a * a / 2) * T(0.3989422804014327); }
  LOCKSTEP_FORMULA T value(T a) { return a * math::normal_cdf(a); }
  LOCKSTEP_FORMULA T grad_a(T g, T a) { return g * (math::normal_cdf(a) + a * pdf(a)); }
};

/// GPT-2's approximation of `Gelu`: a (1 + tanh(u)) / 2, where u = sqrt(2 / π) (a + 0.044715 a³).
/// It is computed as a sigmoid(2u), which is the same and costs less.
struct GeluTanh : Unary {
  static constexpr const char* name = "gelu_tanh";
  static constexpr int grad_a_reads = kA;
  static constexpr double kScale = 2 * 0.7978845608028654, kCubic = 0.044715;
  LOCKSTEP_FORMULA T cdf(T a) { return Sigmoid::value(T(kScale) * (a + T(kCubic) * a * a * a)); }
  LOCKSTEP_FORMULA T value(T a) { return a * cdf(a); }
  LOCKSTEP_FORMULA T grad_a(T g, T a) {
    const T p = cdf(a);
    return g * (p + a * p * (1 - p) * T(kScale) * (1 + T(3 * kCubic) * a * a));
  }
};

struct Add : Binary {
  static constexpr const char* name = "add";
  static constexpr int grad_a_reads = kIsIdentity, grad_b_reads = kIsIdentity;
  LOCKSTEP_FORMULA T value(T a, T b) {
    if constexpr (std::is_same_v<T, bool>) {
      return a || b;
    } else {
      return a + b;
    }
  }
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

struct Pow : Binary {
  static constexpr const char* name = "pow";
  static constexpr Domain domain = Domain::Numbers;
  static constexpr int grad_a_reads = kA | kB, grad_b_reads = kA | kB;
  LOCKSTEP_FORMULA T value(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
      return math::pow(a, b);
    } else {
      // Exponentiation by squaring. It is unsigned, so that an overflow wraps around.
      const std::int64_t exponent = b;
      if (exponent < 0 && a != T(1) && a != T(-1)) return 0;
      std::uint64_t result = 1;
      std::uint64_t factor = a;
      for (std::uint64_t bits = exponent; bits != 0; bits >>= 1, factor *= factor) {
        if ((bits & 1) != 0) result *= factor;
      }
      return T(result);
    }
  }
  LOCKSTEP_FORMULA T grad_a(T g, T a, T b) { return b == 0 ? 0 : g * (b * math::pow(a, b - 1)); }
  LOCKSTEP_FORMULA T grad_b(T g, T a, T b) {
    return a == 0 && b >= 0 ? 0 : g * (math::pow(a, b) * math::log(a));
  }
};

/// The lower bound of `clamp`: max(a, b). If either is NaN, so is the result.
struct AtLeast : Binary {
  static constexpr const char* name = "clamp";
  static constexpr int grad_a_reads = kA | kB, grad_b_reads = kA | kB;
  LOCKSTEP_FORMULA T value(T a, T b) { return a < b || is_nan(b) ? b : a; }
  LOCKSTEP_FORMULA T grad_a(T g, T a, T b) { return a >= b ? g : 0; }
  LOCKSTEP_FORMULA T grad_b(T g, T a, T b) { return a < b ? g : 0; }
};

/// The upper bound of `clamp`: min(a, b). If either is NaN, so is the result.
struct AtMost : Binary {
  static constexpr const char* name = "clamp";
  static constexpr int grad_a_reads = kA | kB, grad_b_reads = kA | kB;
  LOCKSTEP_FORMULA T value(T a, T b) { return a > b || is_nan(b) ? b : a; }
  LOCKSTEP_FORMULA T grad_a(T g, T a, T b) { return a <= b ? g : 0; }
  LOCKSTEP_FORMULA T grad_b(T g, T a, T b) { return a > b ? g : 0; }
};

/// `AtLeast`, except that equal operands share the gradient, and that a NaN gives it to both.
struct Maximum : AtLeast {
  static constexpr const char* name = "maximum";
  LOCKSTEP_FORMULA T grad_a(T g, T a, T b) { return a < b ? 0 : a == b ? g / 2 : g; }
  LOCKSTEP_FORMULA T grad_b(T g, T a, T b) { return grad_a(g, b, a); }
};

/// `AtMost`, with the gradient shared as in `Maximum`.
struct Minimum : AtMost {
  static constexpr const char* name = "minimum";
  LOCKSTEP_FORMULA T grad_a(T g, T a, T b) { return Maximum::grad_b(g, a, b); }
  LOCKSTEP_FORMULA T grad_b(T g, T a, T b) { return Maximum::grad_a(g, a, b); }
};

/// `b` is the slope for negative inputs.
struct LeakyRelu : Binary {
  static constexpr const char* name = "leaky_relu";
  static constexpr Domain domain = Domain::Floats;
  static constexpr int grad_a_reads = kA | kB, grad_b_reads = kA;
  LOCKSTEP_FORMULA T value(T a, T b) { return a > 0 ? a : a * b; }
  LOCKSTEP_FORMULA T grad_a(T g, T a, T b) { return a > 0 ? g : g * b; }
  LOCKSTEP_FORMULA T grad_b(T g, T a, T /*b*/) { return a > 0 ? 0 : g * a; }
};

/// log(1 + exp(a)), in a form that cannot overflow.
struct Softplus : Unary {
  static constexpr const char* name = "softplus";
  static constexpr int grad_a_reads = kA;
  LOCKSTEP_FORMULA T value(T a) { return Relu::value(a) + math::log1p(math::exp(-Abs::value(a))); }
  LOCKSTEP_FORMULA T grad_a(T g, T a) { return g * Sigmoid::value(a); }
};

/// The binary cross-entropy of the logit `a` and the target `b`, which is b softplus(-a) +
/// (1 - b) softplus(a). The two terms share one exponential.
struct BceWithLogits : Binary {
  static constexpr const char* name = "binary_cross_entropy_with_logits";
  static constexpr Domain domain = Domain::Floats;
  static constexpr int grad_a_reads = kA | kB, grad_b_reads = kA;
  LOCKSTEP_FORMULA T value(T a, T b) {
    return b * Relu::value(-a) + (1 - b) * Relu::value(a) + math::log1p(math::exp(-Abs::value(a)));
  }
  // This is sigmoid(a) - b, in a form that keeps its digits where the two are close to 1.
  LOCKSTEP_FORMULA T grad_a(T g, T a, T b) {
    const T small = math::exp(-Abs::value(a));
    return g * (a > 0 ? (1 - b) - b * small : (1 - b) * small - b) / (1 + small);
  }
  LOCKSTEP_FORMULA T grad_b(T g, T a, T /*b*/) { return -g * a; }
};

/// `AtLeast` and then `AtMost`, in one pass over memory.
struct Clamp : Ternary {
  static constexpr Domain domain = Domain::Floats;
  LOCKSTEP_FORMULA T value(T a, T low, T high) {
    return AtMost::value(AtLeast::value(a, low), high);
  }
};

struct Where : Ternary {
  LOCKSTEP_FORMULA T value(T condition, T a, T b) { return condition != T{0} ? a : b; }
};

/// Adds a layer's bias and applies ReLU, in one pass over memory.
struct AddRelu : Binary {
  static constexpr Domain domain = Domain::Floats;
  LOCKSTEP_FORMULA T value(T a, T b) { return Relu::value(a + b); }
};

/// The backward of a mean loss: `slope` is the gradient that the forward pass saved, and `count` is
/// the mean's divisor. If either is 0, as for an ignored row, the result is exactly 0, never NaN.
struct MeanLossBackward : Ternary {
  static constexpr Domain domain = Domain::Floats;
  LOCKSTEP_FORMULA T value(T slope, T g, T count) {
    return slope == 0 || count == 0 ? 0 : slope * (g / count);
  }
};

/// Comparisons return bool and have no derivative. `a > b` is `Less` with its operands swapped.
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

/// Every functor. Each backend compiles a kernel for each type in this list.
using Any = std::variant<Neg, Relu, Exp, Log, Sqrt, Square, Cube, Rsqrt, Abs, Sin, Cos, Tanh,
                         Sigmoid, Silu, LeakyRelu, Gelu, GeluTanh, Softplus, Add, Sub, Mul, Div,
                         Pow, AtLeast, AtMost, Maximum, Minimum, Clamp, Where, AddRelu,
                         BceWithLogits, MeanLossBackward, Equal, NotEqual, Less, LessEqual>;

/// Whether `F` compares its operands. Both are then rounded to the op's dtype first, so that a
/// bfloat16 tensor equals the number that it was filled with.
template <class F>
constexpr bool kCompares = std::is_base_of_v<Comparison, F> || std::is_base_of_v<AtLeast, F> ||
                           std::is_base_of_v<AtMost, F>;

/// Whether `F` has a kernel for bfloat16. Only the functors that compare, or that usually run
/// between two matrix products, do. For the others, `kernels::map` converts to float32 and back.
template <class F>
constexpr bool kHasBFloat16Kernel =
    kCompares<F> || std::is_same_v<F, Relu> || std::is_same_v<F, Gelu> ||
    std::is_same_v<F, GeluTanh> || std::is_same_v<F, Add> || std::is_same_v<F, Mul> ||
    std::is_same_v<F, AddRelu> || std::is_same_v<F, Where>;

}  // namespace lockstep::detail::functors
