// The second derivatives of the elementwise ops.
//
// The backward kernel of such an op computes g h(a, b), where g is the incoming gradient and h is
// the op's first derivative. That kernel is an op too. It is linear in g, so its gradient by g is
// the same kernel. Its gradients by a and b need the derivatives of h, which this file lists. They
// are written with tensor ops, so all higher derivatives follow from them.

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/fused_backward.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep::detail {
namespace second_derivatives {
namespace {

using namespace functors;

/// Where to take a second derivative, and by what. For a unary op, `a` is the value that it saved,
/// which is its input or its result.
struct At {
  Tensor a, b;
  int times_by_b;  ///< How many of the two derivatives are by b. The others are by a.
};

template <class F, class... Listed>
concept OneOf = (std::same_as<F, Listed> || ...);

/// These ops are made of straight pieces. An undefined result stands for 0.
Tensor of(OneOf<Neg, Relu, Abs, LeakyRelu, Add, Sub, AtLeast, AtMost, Maximum, Minimum> auto /*f*/,
          const At& /*at*/) {
  return {};
}

Tensor of(Exp /*f*/, const At& at) { return full({}, 1, {at.a.dtype(), at.a.device()}); }
Tensor of(Log /*f*/, const At& at) { return -1 / square(at.a); }
Tensor of(Sqrt /*f*/, const At& at) { return -0.5 / square(at.a); }
Tensor of(Square /*f*/, const At& at) { return full({}, 2, {at.a.dtype(), at.a.device()}); }
Tensor of(Cube /*f*/, const At& at) { return 6 * at.a; }
Tensor of(Rsqrt /*f*/, const At& at) { return 0.75 * pow(at.a, -2.5); }
Tensor of(Sin /*f*/, const At& at) { return -sin(at.a); }
Tensor of(Cos /*f*/, const At& at) { return -cos(at.a); }
Tensor of(Tanh /*f*/, const At& at) { return -2 * at.a; }
Tensor of(Sigmoid /*f*/, const At& at) { return 1 - 2 * at.a; }
Tensor of(Softplus /*f*/, const At& at) { return sigmoid(at.a) * sigmoid(-at.a); }

Tensor of(Silu /*f*/, const At& at) {
  const Tensor p = sigmoid(at.a);
  return p * (1 - p) * (2 + at.a * (1 - 2 * p));
}

Tensor of(Gelu /*f*/, const At& at) {
  const Tensor squared = square(at.a);
  return exp(squared / -2) * Gelu::pdf(0.0) * (2 - squared);
}

/// The op is a sigmoid(u), where u is a cubic in a.
Tensor of(GeluTanh /*f*/, const At& at) {
  constexpr double kScale = GeluTanh::kScale, kCubic = GeluTanh::kCubic;
  const Tensor& a = at.a;
  const Tensor p = sigmoid(kScale * (a + kCubic * pow(a, 3)));
  const Tensor du = kScale * (1 + 3 * kCubic * square(a));
  return p * (1 - p) * (2 * du + a * ((1 - 2 * p) * square(du) + 6 * kScale * kCubic * a));
}

Tensor of(Mul /*f*/, const At& at) { return at.times_by_b == 1 ? ones({}) : Tensor(); }

Tensor of(Div /*f*/, const At& at) {
  if (at.times_by_b == 0) return {};
  return at.times_by_b == 1 ? -1 / square(at.b) : 2 * at.a / pow(at.b, 3);
}

/// Where the base is 0, a factor of 0 must win over an infinite power or logarithm.
Tensor of(Pow /*f*/, const At& at) {
  const auto& [a, b, times_by_b] = at;
  const Tensor is_zero = a == 0;
  if (times_by_b == 0) {
    const Tensor factor = b * (b - 1);
    return factor * pow(where(is_zero & (factor == 0), 1, a), b - 2);
  }
  const Tensor logarithm = log(where(is_zero, 1, a));
  if (times_by_b == 2) return pow(a, b) * square(logarithm);
  return pow(a, b - 1) * (1 + b * logarithm);
}

Tensor of(BceWithLogits /*f*/, const At& at) {
  if (at.times_by_b == 2) return {};
  return at.times_by_b == 1 ? full({}, -1.0) : of(Softplus{}, at);
}

}  // namespace
}  // namespace second_derivatives

namespace {

/// The rule of `fused_backward`, whose inputs are g, a and b. `numbers` stand in for an a or a b
/// that is not a tensor.
void fused_backward_rule(BackwardStep& step, const char* op, const Formula& derivative,
                         std::array<double, 2> numbers, bool is_binary) {
  const std::array saved{step.saved(1), step.saved(2)};
  if (step.wants(0)) {
    const auto b = is_binary ? std::optional(saved_or(saved[1], numbers[1])) : std::nullopt;
    step.give(0, fused_backward(op, derivative, step.grad(), saved_or(saved[0], numbers[0]), b));
  }
  const TensorOptions precisely{widened(step.grad().dtype()), step.grad().device()};
  const auto operand = [&](std::size_t i) {
    return saved[i].defined() ? saved[i].to(*precisely.dtype) : full({}, numbers[i], precisely);
  };
  for (const int by_b : {0, 1}) {
    if (!step.wants(1 + by_b)) continue;
    const second_derivatives::At at{operand(0), is_binary ? operand(1) : Tensor(),
                                    by_b + (derivative.part == Formula::Part::GradB ? 1 : 0)};
    const Tensor slope = std::visit(
        [&]<class F>(F functor) -> Tensor {
          if constexpr (functors::Differentiable<F>) return second_derivatives::of(functor, at);
          return {};
        },
        derivative.functor);
    if (slope.defined()) {
      step.give(1 + by_b, step.grad() * step.saved(0) * slope);
    } else {
      step.give_zeros(1 + by_b);
    }
  }
}

}  // namespace

Tensor fused_backward(const char* op, const Formula& derivative, const Tensor& grad,
                      const TensorOrScalar& a, std::optional<TensorOrScalar> b) {
  const Array& g = array_of(op, grad);
  const Operand first = operand_of(op, a);
  const Operand second = b ? operand_of(op, *b) : Operand();
  Array out = empty_result(g.shape(), g.dtype(), g.device(), {&g, &first.array});
  if (b) {
    kernels::map(derivative, g.dtype(), {g, first, second}, out);
  } else {
    kernels::map(derivative, g.dtype(), {g, first}, out);
  }
  if (!is_grad_enabled()) return wrap(std::move(out));
  return record(op, std::move(out),
                {&grad, TensorAccess::tensor(a), b ? TensorAccess::tensor(*b) : nullptr},
                {save_input(0, g), save_input(1, first.array), save_input(2, second.array)},
                [op, derivative, numbers = std::array{first.number.real(), second.number.real()},
                 is_binary = b.has_value()](BackwardStep& step) {
                  fused_backward_rule(step, op, derivative, numbers, is_binary);
                });
}

}  // namespace lockstep::detail
