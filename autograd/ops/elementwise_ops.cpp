// Turns the functors of core/kernels/functors.hpp into differentiable ops.

#include <lockstep/autograd/autocast.hpp>
#include <lockstep/autograd/in_place.hpp>
#include <lockstep/autograd/loss_terms.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/fused_backward.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;
using namespace detail::functors;

namespace {

/// Returns both operands. A CPU tensor without dimensions counts as a number, so it is copied to
/// the other operand's device.
std::array<Operand, 2> operands_of(const char* op, const TensorOrScalar& left,
                                   const TensorOrScalar& right) {
  std::array operands{operand_of(op, left), operand_of(op, right)};
  if (operands[0].is_number() || operands[1].is_number()) return operands;
  for (const std::size_t i : {0, 1}) {
    Array& array = operands[i].array;
    const Device other = operands[1 - i].array.device();
    if (array.dim() == 0 && array.device().is_cpu() && !other.is_cpu())
      array = kernels::to(array, array.dtype(), other);
  }
  return operands;
}

/// Ranks the kinds of dtype: bool is lowest, then integers, then floating-point numbers.
int kind_of(DType dtype) { return is_floating_point(dtype) ? 2 : dtype == DType::Bool ? 0 : 1; }

/// Returns the dtype of a result, by PyTorch's rules. The higher kind of dtype wins. Within a kind,
/// a tensor with dimensions beats one without, and that beats a plain number, so `x * 0.5` keeps
/// the dtype of x. If the operands are still level, the wider dtype wins.
DType promote(const Operand& a, const Operand& b) {
  const auto priority = [](const Operand& x) {
    const bool real_number = x.is_number() && x.dtype() == DType::Float64;
    const int form = x.is_number() ? 0 : x.array.dim() == 0 ? 1 : 2;
    return std::tuple(kind_of(x.dtype()), form, real_number ? DType::Float32 : x.dtype());
  };
  return std::get<DType>(std::max(priority(a), priority(b)));
}

/// Returns the dtype that a functor computes in for inputs of `dtype`, or throws if it has none.
DType fit_domain(const char* op, Domain domain, DType dtype) {
  if (domain == Domain::Floats && !is_floating_point(dtype)) return DType::Float32;
  if (domain == Domain::Numbers && dtype == DType::Bool) {
    fail("[{}] is not defined for bool tensors; convert with to(DType::Int64) first", op);
  }
  return dtype;
}

Array allocate_result(const char* op, const Operand& a, const Operand& b, DType dtype) {
  if (a.is_number() && b.is_number()) fail("[{}] at least one operand must be a tensor", op);
  const Array& left = a.is_number() ? b.array : a.array;
  const Array& right = b.is_number() ? a.array : b.array;
  kernels::require_same_device(op, left, right);
  return empty_result(broadcast_shapes(op, left.shape(), right.shape()), dtype, left.device(),
                      {&left, &right});
}

/// A functor's properties as plain values. Passing these lets all ops share one compiled function.
struct Traits {
  Any functor;
  const char* name;
  Domain domain;
  std::array<int, 2> reads;  ///< What the derivative by each input reads, as `Reads` flags.
};

template <class F>
constexpr Traits kTraits = [] {
  Traits traits{F{}, F::name, F::domain, {}};
  if constexpr (Differentiable<F>) traits.reads[0] = F::grad_a_reads;
  if constexpr (Differentiable<F> && F::arity == 2) traits.reads[1] = F::grad_b_reads;
  return traits;
}();

Tensor unary(const Traits& op, const Tensor& x) {
  const Array& input = array_of(op.name, x);
  const DType dtype = fit_domain(op.name, op.domain, input.dtype());
  const Array result = empty_result(input.shape(), dtype, input.device(), {&input});
  kernels::map({op.functor}, dtype, {input}, result);

  const ToSave saved =
      op.reads[0] == kResult ? save_result(result) : save_input(0, input, op.reads[0] == kA);
  Tensor output = record(op.name, result, {&x}, {saved}, [&op](BackwardStep& step) {
    step.give(0, fused_backward(op.name, {op.functor, Formula::Part::GradA}, step.grad(),
                                saved_or(step.saved(0), 0)));
  });
  return note_arithmetic(std::move(output), op.name, op.functor, x);
}

Tensor binary(const Traits& op, const TensorOrScalar& left, const TensorOrScalar& right) {
  const auto [a, b] = operands_of(op.name, left, right);
  const DType dtype = fit_domain(op.name, op.domain, promote(a, b));
  const Array result = allocate_result(op.name, a, b, dtype);
  kernels::map({op.functor}, dtype, {a, b}, result);

  const Tensor* tensor_a = TensorAccess::tensor(left);
  const Tensor* tensor_b = TensorAccess::tensor(right);
  const int reads =
      (needs_grad(tensor_a) ? op.reads[0] : 0) | (needs_grad(tensor_b) ? op.reads[1] : 0);
  const auto backward = [&op, numbers = std::array{a.number.real(), b.number.real()}](
                            BackwardStep& step) {
    const std::array saved{step.saved(0), step.saved(1)};
    const std::array operands{saved_or(saved[0], numbers[0]), saved_or(saved[1], numbers[1])};
    for (const std::size_t i : {0, 1}) {
      if (!step.wants(i)) continue;
      const Formula derivative{op.functor, i == 0 ? Formula::Part::GradA : Formula::Part::GradB};
      if (op.reads[i] == kIsIdentity) {
        step.give(i, step.grad());
      } else if (std::holds_alternative<Mul>(op.functor)) {
        step.give(i, step.grad() * operands[1 - i]);
      } else {
        step.give(i, fused_backward(op.name, derivative, step.grad(), operands[0], operands[1]));
      }
    }
  };
  Tensor output =
      record(op.name, result, {tensor_a, tensor_b},
             {save_input(0, a.array, (reads & kA) != 0), save_input(1, b.array, (reads & kB) != 0)},
             backward);
  join_dim_marks(op.name, output, std::array{tensor_a, tensor_b});
  return note_arithmetic(std::move(output), op.name, op.functor, left, right);
}

Tensor compare(const Traits& op, const TensorOrScalar& left, const TensorOrScalar& right) {
  const auto [a, b] = operands_of(op.name, left, right);
  DType dtype = promote(a, b);
  // The comparison must not be in uint8, where `bytes == 300` would compare with 44.
  if (dtype == DType::UInt8 && a.dtype() != b.dtype()) dtype = DType::Int64;
  const Array result = allocate_result(op.name, a, b, DType::Bool);
  kernels::map({op.functor}, dtype, {a, b}, result);
  const std::array inputs{TensorAccess::tensor(left), TensorAccess::tensor(right)};
  Tensor output = mark_rows(wrap(result), std::max(rows_of(inputs[0]), rows_of(inputs[1])));
  join_dim_marks(op.name, output, inputs);
  return output;
}

/// Computes `target op= other` in place.
Tensor update(const char* name, const Traits& op, const Tensor& target,
              const TensorOrScalar& other) {
  const Array& a = array_of(name, target);
  const Operand b = operands_of(name, target, other)[1];
  const DType dtype = fit_domain(name, op.domain, promote(a, b));
  if (kind_of(dtype) > kind_of(a.dtype())) {
    fail("[{}] the result is {}, which a tensor of {} cannot hold", name, dtype, a.dtype());
  }
  if (!b.is_number()) {
    kernels::require_same_device(name, a, b.array);
    if (!broadcasts_to(b.array.shape(), a.shape())) {
      fail("[{}] shape {} does not broadcast to the target's {}", name, b.array.shape(), a.shape());
    }
  }
  const Tensor* source = TensorAccess::tensor(other);
  // The number may contain the number of ranks, to undo an average that has not been taken.
  const bool scales =
      std::holds_alternative<Mul>(op.functor) || std::holds_alternative<Div>(op.functor);
  if (scales && b.is_number() && b.number.real() != 0 && impl_of(name, target).is_sum_over_ranks) {
    fail(
        "[{}] this gradient is the sum over the ranks, because the loss is a sum; scale the loss "
        "before backward instead, or call model.backward(loss, rows) and leave the number of ranks "
        "out of the factor",
        name);
  }
  if (dtype == a.dtype() && !must_record_write(name, target, source)) {
    join_dim_marks(name, target, std::array{&target, source});
    kernels::map({op.functor}, dtype, {a, b}, writable(name, target));
    return target;
  }
  // The derivative may need the values that are about to be overwritten, so it gets copies. A sum
  // of channels-last images, as in a residual block, needs none, and a copy would lose their order.
  const bool skips_copy = std::holds_alternative<Add>(op.functor) && keeps_channels_last(a);
  const bool shares_memory = source != nullptr && &b.array.storage() == &a.storage();
  const Tensor result = binary(op, skips_copy ? target : target.clone(),
                               shares_memory ? TensorOrScalar(source->clone()) : other);
  assign(name, target, result);
  return note_copy(target, result);
}

/// Clamps on one side. For uint8, a bound that cannot be reached is first brought into range, or -1
/// would become 255.
Tensor limit(const Traits& op, const Tensor& x, const TensorOrScalar& bound) {
  const Operand given = operand_of(op.name, bound);
  if (array_of(op.name, x).dtype() != DType::UInt8 || !given.is_number() ||
      is_floating_point(given.dtype()))
    return binary(op, x, bound);
  const std::int64_t number = std::holds_alternative<AtLeast>(op.functor)
                                  ? std::max<std::int64_t>(given.number.whole(), 0)
                                  : std::min<std::int64_t>(given.number.whole(), UINT8_MAX);
  kernels::require_fits(op.name, number, DType::UInt8);
  return binary(op, x, number);
}

/// Throws if integers are raised to a number whose power they cannot hold.
void check_exponent(const Operand& base, const Operand& exponent) {
  const DType dtype = promote(base, exponent);
  if (!exponent.is_number() || is_floating_point(dtype)) return;
  if (exponent.number.real() < 0) {
    fail(
        "[pow] a tensor of {} cannot be raised to the negative power {}; convert it with "
        "to(DType::Float32) first",
        base.dtype(), exponent.number.whole());
  }
  kernels::require_fits("pow", exponent.number, dtype);
}

/// Converts `x` to float32 under autocast. It is for functions that lose too much in bfloat16.
Tensor widen_under_autocast(const Tensor& x) {
  return is_autocast_enabled() && x.defined() ? x.to(widened(x.dtype())) : x;
}

}  // namespace

using Arg = const TensorOrScalar&;

Tensor operator-(const Tensor& x) { return unary(kTraits<Neg>, x); }
Tensor Tensor::relu() const { return unary(kTraits<Relu>, *this); }
Tensor Tensor::exp() const { return unary(kTraits<Exp>, widen_under_autocast(*this)); }
Tensor Tensor::log() const { return unary(kTraits<Log>, widen_under_autocast(*this)); }
Tensor Tensor::sqrt() const { return unary(kTraits<Sqrt>, *this); }
Tensor Tensor::square() const { return unary(kTraits<Square>, widen_under_autocast(*this)); }
Tensor Tensor::abs() const { return unary(kTraits<Abs>, *this); }
Tensor Tensor::sin() const { return unary(kTraits<Sin>, *this); }
Tensor Tensor::cos() const { return unary(kTraits<Cos>, *this); }
Tensor Tensor::tanh() const { return unary(kTraits<Tanh>, *this); }
Tensor Tensor::sigmoid() const { return unary(kTraits<Sigmoid>, *this); }
Tensor gelu(const Tensor& x) { return unary(kTraits<Gelu>, x); }
Tensor gelu_tanh(const Tensor& x) { return unary(kTraits<GeluTanh>, x); }
Tensor silu(const Tensor& x) { return unary(kTraits<Silu>, x); }
Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return binary(kTraits<LeakyRelu>, x, negative_slope);
}
Tensor softplus(const Tensor& x) { return unary(kTraits<Softplus>, widen_under_autocast(x)); }
Tensor detail::bce_of_logits(const Tensor& logits, const Tensor& targets) {
  return binary(kTraits<BceWithLogits>, logits, targets);
}

Tensor operator+(Arg a, Arg b) { return binary(kTraits<Add>, a, b); }
Tensor operator-(Arg a, Arg b) { return binary(kTraits<Sub>, a, b); }
Tensor operator*(Arg a, Arg b) { return binary(kTraits<Mul>, a, b); }
Tensor operator/(Arg a, Arg b) { return binary(kTraits<Div>, a, b); }
Tensor pow(Arg base, Arg exponent) {
  const Tensor* tensor = TensorAccess::tensor(base);
  if (tensor == nullptr) return binary(kTraits<Pow>, base, exponent);
  const Operand power = operand_of("pow", exponent);
  check_exponent(operand_of("pow", base), power);
  const Tensor x = widen_under_autocast(*tensor);
  // As in PyTorch, the usual exponents have cheaper formulas.
  if (power.is_number() && is_floating_point(x.dtype())) {
    if (power.number.real() == 2) return unary(kTraits<Square>, x);
    if (power.number.real() == 3) return unary(kTraits<Cube>, x);
    if (power.number.real() == -0.5) return unary(kTraits<Rsqrt>, x);
  }
  return binary(kTraits<Pow>, x, exponent);
}
Tensor Tensor::pow(Arg exponent) const { return lockstep::pow(*this, exponent); }
Tensor Tensor::clamp_min(Arg min) const { return limit(kTraits<AtLeast>, *this, min); }
Tensor Tensor::clamp_max(Arg max) const { return limit(kTraits<AtMost>, *this, max); }
Tensor Tensor::clamp(Arg min, Arg max) const {
  const Array& x = array_of("clamp", *this);
  const Operand low = operand_of("clamp", min);
  const Operand high = operand_of("clamp", max);
  // One kernel does the usual case. A single element may be a loss, whose terms the two ops follow.
  if (x.dtype() != DType::Float32 || x.numel() == 1 || !low.is_number() || !high.is_number() ||
      !(low.number.real() <= high.number.real()))
    return clamp_min(min).clamp_max(max);
  const Array result = empty_result(x.shape(), x.dtype(), x.device(), {&x});
  kernels::map({Clamp{}}, x.dtype(), {x, low, high}, result);
  return record("clamp", result, {this}, {save_input(0, x)},
                [low = low.number.real(), high = high.number.real()](BackwardStep& step) {
                  constexpr auto kGrad = Formula::Part::GradA;
                  const Tensor input = step.saved(0);
                  const Tensor above =
                      fused_backward("clamp", {AtLeast{}, kGrad}, step.grad(), input, low);
                  step.give(0, fused_backward("clamp", {AtMost{}, kGrad}, above, input, high));
                });
}
Tensor maximum(const Tensor& a, const Tensor& b) { return binary(kTraits<Maximum>, a, b); }
Tensor minimum(const Tensor& a, const Tensor& b) { return binary(kTraits<Minimum>, a, b); }

Tensor Tensor::operator+=(Arg other) const { return update("+=", kTraits<Add>, *this, other); }
Tensor Tensor::operator-=(Arg other) const { return update("-=", kTraits<Sub>, *this, other); }
Tensor Tensor::operator*=(Arg other) const { return update("*=", kTraits<Mul>, *this, other); }
Tensor Tensor::operator/=(Arg other) const { return update("/=", kTraits<Div>, *this, other); }

Tensor operator==(Arg a, Arg b) { return compare(kTraits<Equal>, a, b); }
Tensor operator!=(Arg a, Arg b) { return compare(kTraits<NotEqual>, a, b); }
Tensor operator<(Arg a, Arg b) { return compare(kTraits<Less>, a, b); }
Tensor operator<=(Arg a, Arg b) { return compare(kTraits<LessEqual>, a, b); }

Tensor where(const Tensor& condition, Arg a, Arg b) {
  const Array& choice = array_of("where", condition);
  if (choice.dtype() != DType::Bool)
    fail("[where] the condition is {}; it must be bool", choice.dtype());
  const Operand first = operands_of("where", condition, a)[1];
  const Operand second = operands_of("where", condition, b)[1];
  Shape shape = choice.shape();
  const DType dtype = promote(first, second);
  for (const Operand& option : {first, second}) {
    if (option.is_number()) {
      kernels::require_fits("where", option.number, dtype);
      continue;
    }
    kernels::require_same_device("where", choice, option.array);
    shape = broadcast_shapes("where", shape, option.array.shape());
  }
  const Array result =
      empty_result(shape, dtype, choice.device(), {&choice, &first.array, &second.array});
  kernels::map({Where{}}, dtype, {choice, first, second}, result);
  const std::array inputs{TensorAccess::tensor(a), TensorAccess::tensor(b), &condition};
  Tensor output = record("where", result, {inputs[0], inputs[1]}, {choice}, [](BackwardStep& step) {
    const Tensor chose_a = step.saved(0);
    if (step.wants(0)) step.give(0, where(chose_a, step.grad(), 0));
    if (step.wants(1)) step.give(1, where(chose_a, 0, step.grad()));
  });
  join_dim_marks("where", output, inputs);
  return output;
}

}  // namespace lockstep
