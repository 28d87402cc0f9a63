#include <algorithm>
#include <tuple>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/loss_terms.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep::detail {
namespace {

constexpr std::size_t kMostFactors = 8;

template <class... Functors>
bool is_one_of(const functors::Any& functor) {
  return (std::holds_alternative<Functors>(functor) || ...);
}

Tensor float64_on(Device device, const Operand& value) {
  return value.is_number() ? full({}, value.number.real(), {DType::Float64, device})
                           : wrap(value.array).reshape({}).to(device, DType::Float64);
}

const LossTerms* terms_if_any(const Tensor* tensor) {
  return tensor != nullptr ? terms_of(*tensor) : nullptr;
}

/// Returns the terms of an op's operand. Those of a detached tensor have no nodes in this graph.
LossTerms copy_terms(const Tensor* tensor) {
  const LossTerms* found = terms_if_any(tensor);
  LossTerms copy = found != nullptr ? *found : LossTerms{.terms = {}, .has_rest = true};
  if (found != nullptr && copy.version != array_of("+", *tensor).storage().version())
    copy.version.reset();
  if (needs_grad(tensor)) return copy;
  copy.nonlinear_op = nullptr;
  for (LossTerm& term : copy.terms) term.reduction = term.top = nullptr;
  return copy;
}

void attach_terms(const Tensor& result, LossTerms terms) {
  TensorImpl& impl = *TensorAccess::impl(result);
  // A running total would otherwise collect terms and factors for ever.
  const auto is_long = [](const LossTerm& term) { return term.factors.size() > kMostFactors; };
  // A penalty on each parameter adds many terms, which need no weights of their own.
  const auto is_penalty = [](const LossTerm& term) {
    return term.rows == BatchRows::Unknown && !term.has_data_divisor();
  };
  if (terms.terms.size() > LossTerms::kMost)
    terms.has_rest |= std::erase_if(terms.terms, is_penalty) > 0;
  if (terms.is_lost || terms.terms.size() > LossTerms::kMost ||
      std::ranges::any_of(terms.terms, is_long)) {
    terms.terms.clear();
    terms.is_lost = terms.has_rest = true;
  }
  if (terms.version) terms.version = impl.data.storage().version();
  impl.loss_terms = std::make_shared<const LossTerms>(std::move(terms));
}

void add_factor(LossTerms& loss, const LossTerm::Factor& factor) {
  for (LossTerm& term : loss.terms) term.factors.push_back(factor);
}

LossTerms negated(LossTerms loss) {
  add_factor(loss, {Scalar(-1)});
  return loss;
}

LossTerms added(LossTerms left, const LossTerms& right) {
  for (const LossTerm& term : right.terms) {
    left.is_lost |= term.reduction != nullptr &&
                    std::ranges::count(left.terms, term.reduction, &LossTerm::reduction) > 0;
    left.terms.push_back(term);
  }
  left.has_rest |= right.has_rest;
  left.is_lost |= right.is_lost;
  if (!right.version) left.version.reset();
  if (left.nonlinear_op == nullptr) left.nonlinear_op = right.nonlinear_op;
  return left;
}

/// Returns the terms of `result`, which is `loss` times `other`, or `loss` over `other`.
LossTerms scaled(const Tensor& result, const Tensor* loss, const TensorOrScalar& other,
                 bool divides) {
  const Tensor* tensor = TensorAccess::tensor(other);
  const bool is_learned = needs_grad(tensor);
  const bool is_of_batch = terms_if_any(tensor) != nullptr || rows_of(tensor) != BatchRows::Unknown;
  const LossTerms* count = terms_if_any(tensor);
  const bool is_one_sum = count != nullptr && count->terms.size() == 1 && count->terms[0].is_sum();
  LossTerms terms = copy_terms(loss);
  add_factor(terms, {.value = tensor != nullptr ? Operand(array_of("*", *tensor))
                                                : Operand(TensorAccess::number(other)),
                     .divides = divides,
                     .is_count = divides && is_of_batch && !is_learned,
                     .is_scaling = !is_learned,
                     .unguarded = is_one_sum ? count->terms[0].value : Array{}});
  if (terms.terms.size() == 1 && !terms.has_rest)
    terms.terms[0].top = TensorAccess::impl(result)->node.get();
  return terms;
}

/// Returns whether a gradient flows through `tensor` into a sum over all of this rank's rows.
bool learns_from_batch(const Tensor* tensor) {
  const LossTerms* loss = terms_if_any(tensor);
  if (loss == nullptr || !needs_grad(tensor)) return false;
  return loss->nonlinear_op != nullptr ||
         std::ranges::any_of(loss->terms, [](const LossTerm& term) {
           return term.reduction != nullptr && term.rows == BatchRows::All;
         });
}

/// Returns the terms of an op's result, of which at least one operand has terms.
LossTerms combined(const Tensor& result, const char* op, const functors::Any& functor,
                   const TensorOrScalar& a, const TensorOrScalar& b) {
  using namespace functors;
  const Tensor* left = TensorAccess::tensor(a);
  const Tensor* right = TensorAccess::tensor(b);
  const auto nonlinear = [&](bool is_of_batch) {
    return LossTerms{.terms = {}, .has_rest = true, .nonlinear_op = is_of_batch ? op : nullptr};
  };
  if (is_one_of<Neg>(functor)) return negated(copy_terms(left));
  if (is_one_of<Add>(functor)) return added(copy_terms(left), copy_terms(right));
  if (is_one_of<Sub>(functor)) return added(copy_terms(left), negated(copy_terms(right)));
  if (is_one_of<Div>(functor))
    return learns_from_batch(right) ? nonlinear(true) : scaled(result, left, b, true);
  if (is_one_of<Mul>(functor)) {
    if (learns_from_batch(left) && learns_from_batch(right)) return nonlinear(true);
    // One operand is the loss, and the other is its weight. The loss is the one that has terms. If
    // both have, it is the one that needs a gradient, and then the one that comes from the batch.
    const auto likeness = [](const Tensor* x) {
      return std::tuple(terms_if_any(x) != nullptr, needs_grad(x), rows_of(x));
    };
    return likeness(left) >= likeness(right) ? scaled(result, left, b, false)
                                             : scaled(result, right, a, false);
  }
  if (is_one_of<AtLeast, Maximum>(functor) && !needs_grad(&result)) {
    // This guards a count against 0. The terms still describe the count, but not the value.
    LossTerms count = added(copy_terms(left), copy_terms(right));
    count.version.reset();
    return count;
  }
  // A clamp or an absolute value usually leaves a loss as it is.
  return nonlinear(!is_one_of<Relu, LeakyRelu, Abs, AtLeast, AtMost, Maximum, Minimum>(functor) &&
                   (learns_from_batch(left) || learns_from_batch(right)));
}

/// Returns whether an elementwise op's result has been scaled, by anything that might be 1 / rows.
bool gives_scaled_elements(const functors::Any& functor, const Tensor* a, const Tensor* b) {
  using namespace functors;
  const auto is_scaled = [](const Tensor* x) {
    return x != nullptr && TensorAccess::impl(*x)->is_scaled;
  };
  const auto scales = [&](const Tensor* x) {
    return is_scaled(x) || (!needs_grad(x) && (!is_share_of_batch(rows_of(x)) || x->dim() == 0));
  };
  if (is_one_of<Neg>(functor)) return is_scaled(a);
  if (is_one_of<Add, Sub>(functor)) return is_scaled(a) && is_scaled(b);
  return is_one_of<Mul, Div>(functor) && (scales(a) || scales(b));
}

}  // namespace

bool LossTerm::has_data_divisor() const {
  // The divisor of a sum over `x[mask]` may be the number of chosen elements, as a plain number.
  // Scaled elements may have been divided by it already, so then the ranks must compare.
  return count.defined() || std::ranges::any_of(factors, &Factor::is_count) ||
         (is_masked && kind != Kind::ScaledSum && is_divided_sum());
}

bool LossTerm::is_divided_sum() const {
  return is_sum() && std::ranges::any_of(factors, [](const Factor& factor) {
           return factor.divides && factor.is_scaling;
         });
}

bool LossTerm::is_scaled() const {
  return kind == Kind::ScaledSum || std::ranges::any_of(factors, &Factor::is_scaling);
}

Tensor LossTerm::divisor(Device device) const {
  Tensor product =
      float64_on(device, count.defined() ? Operand(count) : Scalar(is_sum() ? 1 : elements));
  // In `x[mask].sum() * (1.0 / n) / 2`, either number may be the one that differs between the parts
  // of a batch. So all of them count as divisors. A constant changes every part's weight alike.
  const bool inverts_numbers = is_masked && kind != Kind::ScaledSum && is_divided_sum() &&
                               std::ranges::none_of(factors, &Factor::is_count);
  for (const Factor& factor : factors) {
    if (inverts_numbers && factor.is_scaling && !factor.divides && factor.value.is_number() &&
        factor.value.number.real() != 0)
      product = product / std::abs(factor.value.number.real());
    // Dividing a mean by a constant only weighs it. Dividing a sum makes it a mean.
    if (factor.is_count || (is_sum() && factor.divides && factor.is_scaling))
      product = product * abs(float64_on(device, factor.value));
    if (factor.is_count && factor.unguarded.defined())
      product = product * (float64_on(device, factor.unguarded) != 0);
  }
  return product;
}

Tensor LossTerm::weight(Device device, double items) const {
  const auto keeps_value = [](const Factor& factor) {
    return !factor.divides || (factor.value.is_number() && factor.value.number.real() == 1);
  };
  // A sum of nothing over 1 was divided by `max(n, 1)`, unless the part has just one item.
  const bool is_guarded = is_masked && elements == 0 && items != 1 && is_divided_sum() &&
                          std::ranges::all_of(factors, keeps_value);
  return is_guarded ? float64_on(device, Scalar(0)) : divisor(device);
}

Tensor LossTerm::scale(Device device) const {
  Tensor product = float64_on(device, Scalar(1));
  for (const Factor& factor : factors) {
    const Tensor number = float64_on(device, factor.value);
    product = factor.divides ? product / number : product * number;
  }
  return product;
}

const LossTerms* terms_of(const Tensor& tensor) {
  return tensor.defined() ? TensorAccess::impl(tensor)->loss_terms.get() : nullptr;
}

Tensor note_reduction(Tensor result, const Tensor& input, LossTerm::Kind kind, Array count) {
  TensorImpl& impl = *TensorAccess::impl(result);
  const TensorImpl& summed = *TensorAccess::impl(input);
  if (summed.data.dim() == 0 && summed.loss_terms) return note_copy(std::move(result), input);
  if (summed.loss_terms && summed.loss_terms->is_stack) {
    LossTerms loss = copy_terms(&input);
    loss.is_stack = false;
    if (kind == LossTerm::Kind::Mean)
      add_factor(loss, {Scalar(1.0 / static_cast<double>(input.numel()))});
    for (const LossTerm& term : loss.terms) impl.rows = std::max(impl.rows, term.rows);
    attach_terms(result, std::move(loss));
    return result;
  }
  impl.loss_terms = nullptr;
  // If a mask chose the elements, their number says nothing about the rank's rows. It is a divisor
  // that depends on the data, as `mask.sum()` is.
  if (kind == LossTerm::Kind::Mean && !count.defined() && (summed.is_masked || impl.is_masked) &&
      impl.rows != BatchRows::Mixed) {
    count = kernels::full({}, summed.data.numel(), DType::Float64, impl.data.device());
  }
  // A mean over one sample, or over rows that were combined already, is no mean over the batch.
  const bool is_combined = impl.rows == BatchRows::Mixed ||
                           (impl.rows == BatchRows::Moved && kind == LossTerm::Kind::Mean);
  if (impl.rows == BatchRows::Sample || (is_combined && !count.defined())) return result;
  LossTerms loss;
  loss.terms.push_back(
      {.kind = kind == LossTerm::Kind::Sum && summed.is_scaled ? LossTerm::Kind::ScaledSum : kind,
       .value = impl.data,
       .count = std::move(count),
       .factors = {},
       .rows = impl.rows,
       .length = summed.data.dim() > 0 ? summed.data.size(0) : 1,
       .elements = summed.data.numel(),
       .is_masked = summed.is_masked || impl.is_masked,
       .is_chosen = dim_marks_of(&input).chosen != 0,
       .reduction = impl.node.get(),
       .top = impl.node.get()});
  attach_terms(result, std::move(loss));
  return result;
}

Tensor note_stack(Tensor result, const std::vector<Tensor>& inputs) {
  if (result.dim() > 1 || inputs.size() > LossTerms::kMost) return result;
  LossTerms loss;
  for (const Tensor& input : inputs) loss = added(std::move(loss), copy_terms(&input));
  loss.is_stack = true;
  if (!loss.terms.empty()) attach_terms(result, std::move(loss));
  return result;
}

Tensor note_copy(Tensor result, const Tensor& input) {
  const TensorImpl& source = *TensorAccess::impl(input);
  TensorAccess::impl(result)->is_scaled = source.is_scaled;
  if (!source.loss_terms) return result;
  LossTerms loss = copy_terms(&input);
  // `loss += more` works on a copy of the loss, and then overwrites the original's value.
  const Array& copy = TensorAccess::impl(result)->data;
  for (LossTerm& term : loss.terms) {
    if (term.value.is_same_view(source.data) && copy.dim() == 0) term.value = copy;
  }
  attach_terms(result, std::move(loss));
  return result;
}

Tensor note_arithmetic(Tensor result, const char* op, const functors::Any& functor,
                       const TensorOrScalar& a, const TensorOrScalar& b) {
  TensorImpl& impl = *TensorAccess::impl(result);
  const Tensor* left = TensorAccess::tensor(a);
  const Tensor* right = TensorAccess::tensor(b);
  impl.is_scaled = gives_scaled_elements(functor, left, right);
  if ((terms_if_any(left) != nullptr || terms_if_any(right) != nullptr) && impl.data.numel() == 1)
    attach_terms(result, combined(result, op, functor, a, b));
  return result;
}

}  // namespace lockstep::detail
