// The factors that turn the ranks' losses into the loss that one rank would compute.
//
// Rank r has the count n_r, and the counts add up to n. So the wrapper gives its loss the weight
// n_r / n. A term that needs the weight w_r instead gets the factor w_r * n / n_r:
//
//   A mean whose divisor is d_r, such as the sum of the class weights     w_r = d_r / (d_0 + ...)
//   A sum over the batch                                                  w_r = 1
//   A term that the program has weighed for the ranks itself              w_r = 1 / ranks
//
// To recognise the last kind, the ranks compare the weight that one element has in their losses. In
// the means of 3 rows and of 1 row, that is 1/3 and 1. In `sum * ranks / 4`, it is 1/2 on both.
//
// A plain divisor may be only a constant, as in `sum * (1.0 / n_r) / 2`. The term is then a mean
// over its count after all, which shows in that an element's weight times n_r is the same on all
// ranks. In `(x / n_r).sum() / 2`, the elements hide n_r, so there the weight itself is the same.

#include <algorithm>
#include <cmath>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/term_weights.hpp>

namespace lockstep::detail {
namespace {

/// Weights that differ by less than this share are equal. They may have been rounded to float32.
constexpr double kWeightTolerance = 1e-6;
/// A program may add up to this much to a count, so as not to divide by 0.
constexpr double kEpsilonInDivisor = 1e-3;

/// Returns whether the term's own divisor says how much of the global batch it stands for.
bool knows_its_divisor(const LossTerm& term) {
  return term.has_data_divisor() || term.is_divided_sum() ||
         (!term.is_sum() && is_share_of_batch(term.rows));
}

bool has_own_scale(const LossTerm& term) { return term.is_sum() || term.is_scaled(); }

/// Returns the weight that each summed element has in this rank's loss.
Tensor element_weight(const LossTerm& term, const Tensor& count) {
  Tensor scale = term.scale(count.device());
  if (term.is_sum()) return scale;
  if (term.count.defined()) return scale / wrap(term.count).to(count.device());
  return is_share_of_batch(term.rows) ? scale / term.elements : scale / count;
}

/// Returns a bool tensor that says whether the values are finite and equal. It ignores NaN, which
/// an empty rank gets from 0 / 0.
Tensor are_equal(const Tensor& values) {
  const Tensor most = where(isnan(values), -INFINITY, values).max();
  const Tensor least = where(isnan(values), INFINITY, values).min();
  return isfinite(most) & (most - least <= abs(most) * kWeightTolerance);
}

/// Returns the product of a term's factors if they are all plain numbers, and otherwise nothing.
std::optional<double> scale_on_host(const LossTerm& term) {
  double scale = 1;
  for (const LossTerm::Factor& factor : term.factors) {
    if (!factor.is_scaling) continue;
    if (!factor.value.is_number()) return std::nullopt;
    scale *= std::pow(factor.value.number.real(), factor.divides ? -1 : 1);
  }
  return scale;
}

bool is_of_batch(const LossTerm& term) { return is_share_of_batch(term.rows) || term.is_masked; }

bool may_hide_divisor(const LossTerm& term) { return term.kind == LossTerm::Kind::ScaledSum; }

/// Returns whether the term is a sum that was divided, but by no tensor that comes from the batch.
bool may_have_constant_divisor(const LossTerm& term) {
  return term.is_divided_sum() && std::ranges::none_of(term.factors, &LossTerm::Factor::is_count);
}

/// Returns what a sum over the batch was divided by, if that is only plain numbers.
std::optional<double> plain_divisor(const LossTerm& term) {
  if (!is_of_batch(term) || !term.is_divided_sum() || term.has_data_divisor()) return std::nullopt;
  double divisor = 1;
  for (const LossTerm::Factor& factor : term.factors) {
    if (!factor.divides || !factor.is_scaling) continue;
    if (!factor.value.is_number()) return std::nullopt;
    divisor *= std::abs(factor.value.number.real());
  }
  return divisor;
}

/// Returns whether the term was divided by a plain number that is neither the count nor a size that
/// follows from it. The program may have computed it from the batch, as `mask.sum().item()`.
bool has_foreign_divisor(const LossTerm& term, const Count& count) {
  if (count.on_gpu.defined() || !plain_divisor(term)) return false;
  return std::ranges::none_of(term.factors, [&](const LossTerm::Factor& factor) {
    if (!factor.divides || !factor.is_scaling) return false;
    const double number = factor.value.number.real();
    const bool is_size =
        number == static_cast<double>(term.length) || number == static_cast<double>(term.elements);
    return std::abs(number - count.on_host) <= kEpsilonInDivisor || (is_size && !term.is_masked);
  });
}

/// Turns `sum * (1.0 / n)` into `sum / n`.
void divide_by_reciprocals(LossTerm& term) {
  for (LossTerm::Factor& factor : term.factors) {
    if (!factor.is_scaling || !factor.value.is_number() || factor.value.number.real() == 0)
      continue;
    factor.value = Scalar(1 / factor.value.number.real());
    factor.divides = true;
  }
}

}  // namespace

TermWeights::TermWeights(const Tensor& loss) {
  const LossTerms* found = loss.defined() && loss.requires_grad() ? terms_of(loss) : nullptr;
  if (found == nullptr) return;
  device_ = loss.device();
  for (const LossTerm& term : found->terms) {
    if (term.top != nullptr) terms_.push_back({term});
  }
  // A scaled sum may be a mean, as `sum * (1.0 / rows)` is. But if one sum over the batch is not
  // scaled at all, the loss is a sum, and the factors of its other sums are only their weights.
  const auto sums_batch = [&](const Term& term) {
    const bool is_whole_loss = term.kind == LossTerm::Kind::LossSum && terms_.size() == 1;
    return term.is_sum() && !term.is_divided_sum() &&
           (is_share_of_batch(term.rows) || is_whole_loss);
  };
  const bool is_sum = std::ranges::any_of(
      terms_, [&](const Term& term) { return sums_batch(term) && !term.is_scaled(); });
  for (Term& term : terms_) {
    term.is_summed = is_sum && sums_batch(term);
    // A masked sum that is not known to come from the batch may be a penalty on the parameters,
    // unless it is the whole loss.
    term.is_masked &=
        term.is_chosen || is_share_of_batch(term.rows) || (terms_.size() == 1 && !found->has_rest);
    if (term.is_masked && term.is_sum() && !term.is_summed && !term.is_divided_sum() &&
        !may_hide_divisor(term))
      divide_by_reciprocals(term);
  }
}

std::uint32_t TermWeights::signature() const {
  std::uint64_t hash = 0;
  for (const Term& term : terms_)
    hash = mix(mix(mix(hash, term.is_sum()), term.is_summed), term.has_data_divisor());
  return static_cast<std::uint32_t>(hash);
}

/// Returns whether the host can see that the term is a mean over `count` items.
bool TermWeights::follows(const Term& term, double count) const {
  if (term.is_summed) return false;
  if (!knows_its_divisor(term)) return true;
  if (!term.is_sum() && !term.has_data_divisor()) return static_cast<double>(term.length) == count;
  return device_.is_cpu() && term.weight(device_, count).item() == count;
}

bool TermWeights::needs_factors(const Count& count) const {
  // The program has said what the loss is a mean of. Only the loss itself can know better.
  const std::vector<const Term*> of_batch = terms_of_batch();
  const auto knows_better = [&](const Term* term) {
    return term->is_summed || term->has_data_divisor() || has_foreign_divisor(*term, count) ||
           term->length != of_batch[0]->length;
  };
  return std::ranges::any_of(of_batch, knows_better) &&
         std::ranges::any_of(terms_, [&](const Term& term) {
           return count.on_gpu.defined() || !follows(term, count.on_host);
         });
}

bool TermWeights::needs_factors(const BatchRecord& batch) const {
  const bool is_uneven = batch.rows * batch.replicas != batch.global_rows;
  return (is_uneven && may_weigh_itself()) || std::ranges::any_of(terms_, [&](const Term& term) {
           return !follows(term, static_cast<double>(batch.rows));
         });
}

bool TermWeights::may_weigh_itself() const { return std::ranges::any_of(terms_, has_own_scale); }

void TermWeights::exchange(const Count& count, const Layout& layout,
                           const dist::ProcessGroup& world) {
  const NoGradGuard no_grad;
  const Tensor own = count.to_tensor(layout.device);
  const auto if_has_items = [&](const Tensor& value, double otherwise) {
    return count.on_host > 0 && !count.on_gpu.defined() ? value : where(own > 0, value, otherwise);
  };
  // The ranks add up their counts, and each term's divisors.
  const Tensor totals = zeros({1 + layout.terms}, {DType::Float64, layout.device});
  totals[-1].copy_(own);
  std::vector<Tensor> divisors;
  for (std::int64_t i = 0; layout.is_own && i < layout.terms; ++i) {
    divisors.push_back(if_has_items(
        knows_its_divisor(terms_[i]) ? terms_[i].weight(layout.device, count.on_host) : own, 0));
    totals[i].copy_(divisors[i]);
  }
  sum_in_place(totals, "the divisors of the loss", world);

  // Each rank fills in one row of this table, with the weight of an element of each term and its
  // count.
  Tensor weights;
  if (layout.compares_weights) {
    weights = zeros({world.size(), 1 + layout.terms}, {DType::Float64, layout.device});
    const Tensor row = weights[world.rank()].fill_(INFINITY);
    row[-1].copy_(own);
    for (std::int64_t i = 0; layout.is_own && i < layout.terms; ++i) {
      // A rank without items adds nothing. If its term has elements all the same, as a penalty on
      // the parameters does, the others must make up for it. So it reports a weight unlike theirs.
      Tensor weight = element_weight(terms_[i], own);
      // A count of 0 gives the weight that it would have given without its guard.
      if (terms_[i].has_data_divisor()) weight = weight / (terms_[i].divisor(layout.device) > 0);
      row[i].copy_(terms_[i].elements > 0 ? if_has_items(weight, INFINITY) : weight);
    }
    sum_in_place(weights, "the divisors of the loss", world);
  }

  for (std::int64_t i = 0; layout.is_own && i < layout.terms; ++i) {
    Term& term = terms_[i];
    Tensor factor =
        term.is_summed ? totals[-1] / own : divisors[i] / own * (totals[-1] / totals[i]);
    if (!term.is_summed && term.can_divide_by_zero()) factor = where(divisors[i] > 0, factor, 0);
    if (!term.is_summed && has_own_scale(term))
      factor = where(are_equal(weights.select(1, i)), totals[-1] / (own * world.size()), factor);
    if (layout.is_counted && may_have_constant_divisor(term)) {
      Tensor is_mean = are_equal(weights.select(1, i) * weights.select(1, -1));
      if (may_hide_divisor(term)) is_mean = is_mean | are_equal(weights.select(1, i));
      factor = where(is_mean, 1, factor);
    }
    term.factor = if_has_items(factor, 0);
  }
}

void TermWeights::weigh_micro_batch(const BatchRecord& batch) {
  if (batch.rows == 0) return;
  const std::optional<IndexRange> part = current_batch().rows;
  const double share = static_cast<double>(batch.rows) / static_cast<double>(batch.global_rows);
  for (Term& term : terms_) {
    // A program that weighs a mean itself multiplies it by ranks * rows / global rows.
    const auto rows = static_cast<double>(part ? part->length : term.length);
    const double own_weight = batch.replicas * rows / static_cast<double>(batch.global_rows);
    const std::optional<double> scale = scale_on_host(term);
    const bool weighs_itself =
        term.is_sum()
            ? is_share_of_batch(term.rows)
            : term.is_scaled() &&
                  (!scale || std::abs(*scale - own_weight) <= own_weight * kWeightTolerance);
    if (term.is_summed || weighs_itself)
      term.factor = Count{1 / (term.is_summed ? share : share * batch.replicas)}.to_tensor(device_);
  }
}

Count TermWeights::weigh_micro_batch(const Count& count, int ranks) {
  if (count.on_host == 0) return count;
  const std::optional<BatchRecord> batch = current_training_batch(ranks);
  const std::optional<IndexRange> part = current_batch().rows;
  for (Term& term : terms_) {
    if (!term.is_summed) continue;
    // The wrapper will divide by the rows of the global batch, so the factor multiplies by them.
    const std::int64_t rows = part ? part->length : term.length;
    const bool counts_rows = !count.on_gpu.defined() && count.on_host == static_cast<double>(rows);
    if (counts_rows && (batch ? rows <= batch->rows : ranks == 1 && part)) {
      const auto whole = static_cast<double>(batch ? batch->global_rows : part->whole);
      term.factor = Count{whole / count.on_host}.to_tensor(device_);
    } else if (ranks > 1) {
      fail(
          "[backward] a loss that is a Sum can be accumulated only over the rows of a loader's "
          "batch or of a BatchScope, with those rows as its count; or use Reduction::Mean");
    }
  }
  // The ranks and the passes add up their counts anyway. So a divisor can take the count's place.
  const std::vector<const Term*> of_batch = terms_of_batch();
  if (of_batch.empty() || !std::ranges::all_of(of_batch, &Term::has_data_divisor)) return count;
  const NoGradGuard no_grad;
  return Count::of(of_batch[0]->weight(device_, count.on_host));
}

std::optional<double> TermWeights::divisor_ratio(const Count& count) const {
  const std::vector<const Term*> of_batch = terms_of_batch();
  if (of_batch.size() < 2 || std::ranges::none_of(of_batch, &Term::has_data_divisor))
    return std::nullopt;
  const NoGradGuard no_grad;
  double total = 0;
  for (const Term* term : of_batch) total += term->is_summed ? 0 : term->divisor(device_).item();
  if (total == 0) return std::nullopt;
  return total / count.to_tensor(device_).item();
}

std::optional<double> TermWeights::plain_divisor_ratio(const Count& count) const {
  if (count.on_gpu.defined() || std::ranges::any_of(terms_, &Term::has_data_divisor))
    return std::nullopt;
  std::optional<double> total;
  for (const Term& term : terms_) {
    if (const auto divisor = plain_divisor(term))
      total = total.value_or(0) + *divisor / count.on_host;
  }
  return total;
}

double TermWeights::scale_of_means(const Count& count) const {
  double total = 0;
  for (const Term& term : terms_) {
    const std::optional<double> divisor = plain_divisor(term);
    if (!divisor) continue;
    const double scale = scale_on_host(term).value_or(1 / *divisor);
    total += std::abs(scale) * (may_hide_divisor(term) ? 1 : count.on_host);
  }
  return total;
}

bool TermWeights::has_foreign_divisors(const Count& count) const {
  return std::ranges::any_of(terms_,
                             [&](const Term& term) { return has_foreign_divisor(term, count); });
}

/// Returns the terms that are known to be sums or means over the batch.
std::vector<const TermWeights::Term*> TermWeights::terms_of_batch() const {
  std::vector<const Term*> found;
  for (const Term& term : terms_) {
    const bool is_mean = is_of_batch(term) && knows_its_divisor(term);
    if (term.is_summed || term.has_data_divisor() || is_mean) found.push_back(&term);
  }
  return found;
}

}  // namespace lockstep::detail
