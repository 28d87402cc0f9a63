// Turns the functors of core/kernels/functors.hpp into differentiable ops.

#include <lockstep/autograd/autocast.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/in_place.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;
using namespace detail::functors;

namespace {

Operand operand_of(const char* op, const TensorOrScalar& value) {
  const Tensor* tensor = TensorAccess::tensor(value);
  return tensor != nullptr ? Operand(array_of(op, *tensor)) : Operand(TensorAccess::number(value));
}

/// A CPU tensor without dimensions counts as a number, and so goes to the other operand's device.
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

/// Bool, then integer, then floating-point.
int kind_of(DType dtype) { return is_floating_point(dtype) ? 2 : dtype == DType::Bool ? 0 : 1; }

/// PyTorch's promotion. The higher kind wins. Within a kind, a tensor with dimensions outranks one
/// without, which outranks a plain number, so `x * 0.5` keeps x's dtype. Then the wider type wins.
DType promote(const Operand& a, const Operand& b) {
  const auto claim = [](const Operand& x) {
    const bool real_number = x.is_number() && x.dtype() == DType::Float64;
    const int standing = x.is_number() ? 0 : x.array.dim() == 0 ? 1 : 2;
    return std::tuple(kind_of(x.dtype()), standing, real_number ? DType::Float32 : x.dtype());
  };
  return std::get<DType>(std::max(claim(a), claim(b)));
}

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
  return Array::empty(broadcast_shapes(op, left.shape(), right.shape()), dtype, left.device());
}

void give_derivative(BackwardStep& step, std::size_t input, const Formula& formula,
                     std::initializer_list<Operand> operands) {
  const Array gradient = Array::empty_like(step.grad());
  kernels::map(formula, gradient.dtype(), operands, gradient);
  step.give(input, gradient);
}

/// What the templates below need to know of a functor, so that they share one compiled body.
struct Traits {
  Any functor;
  const char* name;
  Domain domain;
  std::array<int, 2> reads;  ///< For the derivative by each input.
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
  const Array result = Array::empty(input.shape(), dtype, input.device());
  kernels::map({op.functor}, dtype, {input}, result);

  const Array kept = op.reads[0] == kA ? input : op.reads[0] == kResult ? result : Array{};
  return record(op.name, result, {&x}, {kept}, [&op](BackwardStep& step) {
    give_derivative(step, 0, {op.functor, Formula::Part::GradA}, {step.grad(), step.saved(0)});
  });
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
  const auto backward = [&op, numbers = std::array{a.number, b.number}](BackwardStep& step) {
    const auto kept = [&](std::size_t i) {
      return step.saved(i).defined() ? Operand(step.saved(i)) : Operand(numbers[i]);
    };
    for (const std::size_t i : {0, 1}) {
      if (!step.wants(i)) continue;
      if (op.reads[i] == kIsIdentity) {
        step.give(i, step.grad());
      } else {
        give_derivative(step, i, {op.functor, i == 0 ? Formula::Part::GradA : Formula::Part::GradB},
                        {step.grad(), kept(0), kept(1)});
      }
    }
  };
  return record(op.name, result, {tensor_a, tensor_b},
                {(reads & kA) != 0 ? a.array : Array{}, (reads & kB) != 0 ? b.array : Array{}},
                backward);
}

Tensor compare(const Traits& op, const TensorOrScalar& left, const TensorOrScalar& right) {
  const auto [a, b] = operands_of(op.name, left, right);
  DType dtype = promote(a, b);
  // In uint8, `bytes == 300` would compare with 44.
  if (dtype == DType::UInt8 && a.dtype() != b.dtype()) dtype = DType::Int64;
  const Array result = allocate_result(op.name, a, b, DType::Bool);
  kernels::map({op.functor}, dtype, {a, b}, result);
  return wrap(result);
}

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
  if (dtype == a.dtype() && !must_record_write(name, target, source)) {
    kernels::map({op.functor}, dtype, {a, b}, writable(name, target));
    return target;
  }
  // The derivative may need the values that are about to be overwritten, so it gets copies.
  const bool shares_memory = source != nullptr && &b.array.storage() == &a.storage();
  assign(name, target,
         binary(op, target.clone(), shares_memory ? TensorOrScalar(source->clone()) : other));
  return target;
}

/// In uint8, a bound of -1 would be 255.
Tensor limit(const Traits& op, const Tensor& x, const TensorOrScalar& bound) {
  const Operand given = operand_of(op.name, bound);
  if (array_of(op.name, x).dtype() != DType::UInt8 || !given.is_number() ||
      is_floating_point(given.dtype()))
    return binary(op, x, bound);
  return binary(op, x, std::clamp<std::int64_t>(given.number.whole(), 0, UINT8_MAX));
}

/// Under autocast, what would lose too much in bfloat16 is computed in float32.
Tensor for_steep_function(const Tensor& x) {
  return is_autocast_enabled() && x.defined() ? x.to(widened(x.dtype())) : x;
}

}  // namespace

using Arg = const TensorOrScalar&;

Tensor operator-(const Tensor& x) { return unary(kTraits<Neg>, x); }
Tensor Tensor::relu() const { return unary(kTraits<Relu>, *this); }
Tensor Tensor::exp() const { return unary(kTraits<Exp>, for_steep_function(*this)); }
Tensor Tensor::log() const { return unary(kTraits<Log>, for_steep_function(*this)); }
Tensor Tensor::sqrt() const { return unary(kTraits<Sqrt>, *this); }
Tensor Tensor::square() const { return unary(kTraits<Square>, for_steep_function(*this)); }
Tensor Tensor::abs() const { return unary(kTraits<Abs>, *this); }
Tensor Tensor::sin() const { return unary(kTraits<Sin>, *this); }
Tensor Tensor::cos() const { return unary(kTraits<Cos>, *this); }
Tensor Tensor::tanh() const { return unary(kTraits<Tanh>, *this); }
Tensor Tensor::sigmoid() const { return unary(kTraits<Sigmoid>, *this); }
Tensor gelu(const Tensor& x) { return unary(kTraits<Gelu>, x); }
Tensor softplus(const Tensor& x) { return unary(kTraits<Softplus>, for_steep_function(x)); }

Tensor operator+(Arg a, Arg b) { return binary(kTraits<Add>, a, b); }
Tensor operator-(Arg a, Arg b) { return binary(kTraits<Sub>, a, b); }
Tensor operator*(Arg a, Arg b) { return binary(kTraits<Mul>, a, b); }
Tensor operator/(Arg a, Arg b) { return binary(kTraits<Div>, a, b); }
Tensor pow(Arg base, Arg exponent) {
  const Tensor* tensor = TensorAccess::tensor(base);
  return tensor != nullptr ? binary(kTraits<Pow>, for_steep_function(*tensor), exponent)
                           : binary(kTraits<Pow>, base, exponent);
}
Tensor Tensor::pow(Arg exponent) const { return lockstep::pow(*this, exponent); }
Tensor Tensor::clamp_min(Arg min) const { return limit(kTraits<AtLeast>, *this, min); }
Tensor Tensor::clamp_max(Arg max) const { return limit(kTraits<AtMost>, *this, max); }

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
  for (const Operand& option : {first, second}) {
    if (option.is_number()) continue;
    kernels::require_same_device("where", choice, option.array);
    shape = broadcast_shapes("where", shape, option.array.shape());
  }
  const Array result = Array::empty(shape, promote(first, second), choice.device());
  kernels::map({Where{}}, result.dtype(), {choice, first, second}, result);
  return record("where", result, {TensorAccess::tensor(a), TensorAccess::tensor(b)}, {choice},
                [](BackwardStep& step) {
                  if (step.wants(0))
                    give_derivative(step, 0, {Where{}}, {step.saved(0), step.grad(), Scalar(0)});
                  if (step.wants(1))
                    give_derivative(step, 1, {Where{}}, {step.saved(0), Scalar(0), step.grad()});
                });
}

}  // namespace lockstep
