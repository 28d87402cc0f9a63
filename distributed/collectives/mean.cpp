#include <cmath>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/loss_terms.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/mean.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

/// Adds to a running total, which stays on the device of its first part.
void add_to_total(Tensor& total, const Tensor& part) {
  total = total.defined() ? total + part.to(total.device()) : part;
}

/// Returns the terms of `value` if its count is not the right weight for all of them.
const LossTerms* terms_to_weigh(const Tensor& value) {
  const LossTerms* loss = terms_of(value);
  if (loss == nullptr || loss->version != array_of("Mean::add", value).storage().version())
    return nullptr;
  const bool knows_better = std::ranges::any_of(loss->terms, [](const LossTerm& term) {
    return term.has_data_divisor() || (term.kind == LossTerm::Kind::LossSum && !term.is_scaled());
  });
  return knows_better ? loss : nullptr;
}

}  // namespace

void Mean::add(const TensorOrScalar& value, double count) {
  if (!std::isfinite(count) || count < 0)
    fail("[Mean::add] the count is {}; it must be a finite number, 0 or more", count);
  if (count == 0) return;
  if (const Tensor* tensor = TensorAccess::tensor(value)) {
    const Array& array = array_of("Mean::add", *tensor);
    if (array.numel() != 1) {
      fail("[Mean::add] the value has shape {}; it must be one element, a mean", array.shape());
    }
    Tensor rest = wrap(array).reshape({}).to(DType::Float64);
    const LossTerms* loss = terms_to_weigh(*tensor);
    for (std::size_t i = 0; loss != nullptr && i < loss->terms.size(); ++i)
      rest = rest - add_term(i, loss->terms[i], count).to(rest.device());
    if (loss == nullptr || loss->has_rest) add_to_total(tensor_total_, rest * count);
  } else {
    number_total_ += TensorAccess::number(value).real() * count;
  }
  count_ += count;
}

/// Adds the term to the running mean at `index`, and returns its value.
Tensor Mean::add_term(std::size_t index, const LossTerm& term, double count) {
  const Device device = term.value.device();
  Tensor value = wrap(term.value).to(DType::Float64) * term.scale(device);
  Tensor weight = full({}, count, {DType::Float64, device});
  Tensor total = value * count;
  const std::optional<BatchRecord> batch = current_batch({.evaluation = true}).batch;
  if (term.has_data_divisor()) {
    weight = term.weight(device, count);
    total = where(weight > 0, value * weight, 0);
  } else if (term.is_sum() && !term.is_divided_sum() && is_share_of_batch(term.rows) && batch) {
    // The ranks' sums add up to the global batch's, which weighs as much as all of its rows.
    const std::optional<IndexRange> part = current_batch().rows;
    weight = full_like(weight, part ? part->length : batch->rows);
    total = value * batch->global_rows;
  }
  if (terms_.size() <= index) terms_.resize(index + 1);
  add_to_total(terms_[index].total, total);
  add_to_total(terms_[index].weight, weight);
  terms_[index].count += count;
  return value;
}

double Mean::compute(const ProcessGroup& world, ProcessGroup::CallSite site) const {
  const auto read = [](const Tensor& total) { return total.defined() ? total.item() : 0; };
  std::vector<double> sums{number_total_ + read(tensor_total_), count_};
  for (const Term& term : terms_)
    sums.insert(sums.end(), {read(term.total), read(term.weight), term.count});
  sums.resize(2 + 3 * LossTerms::kMost);
  const Tensor all = tensor(sums);
  world.all_reduce(all, ReduceOp::Sum, site);
  sums = all.to_vector<double>();

  double mean = sums[0] / sums[1];
  for (std::size_t i = 2; i < sums.size(); i += 3) {
    // A term counts for the share of the items whose values had it.
    if (sums[i + 2] > 0) mean += sums[i] / sums[i + 1] * (sums[i + 2] / sums[1]);
  }
  return mean;
}

}  // namespace lockstep::dist
