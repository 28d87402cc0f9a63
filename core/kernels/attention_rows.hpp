#pragma once

// What attention does to one query's row of scores, written once for all devices.
// row_formulas.hpp explains teams.

#include <lockstep/core/kernels/attention.hpp>
#include <lockstep/core/kernels/row_formulas.hpp>

namespace lockstep::detail {

/// One query's rows of the arrays that `AttentionJob` describes.
template <class T>
struct AttentionRow {
  std::int64_t head;  ///< Counts the heads of all samples.
  std::int64_t query;
  std::int64_t width;
  Wide<T>* scores;
  T* weights;
  Wide<T>* weight_grads;  ///< Null in forward.
  T* score_grads;
};

/// Returns the position in dropout's mask of a query's first weight. `row` counts the queries of
/// all heads and samples.
LOCKSTEP_HOST_DEVICE inline std::int64_t dropout_start(const AttentionSettings& settings,
                                                       const DropoutMask& mask, std::int64_t row,
                                                       std::int64_t keys) {
  const IndexRange own = settings.own_rows;
  const std::int64_t first = (row / own.length * own.whole + own.first + row % own.length) * keys;
  return mask.start_of(first / mask.sample_elements) + first % mask.sample_elements;
}

/// Scales and masks a row of scores, and applies softmax and dropout. `Real` is the widened type.
template <class Real>
class AttentionFormula {
 public:
  AttentionFormula(const AttentionSettings& settings, const Array& mask, std::int64_t queries,
                   std::int64_t keys)
      : settings_(settings), queries_(queries), keys_(keys) {
    if (!mask.defined()) return;
    if (mask.dtype() == DType::Bool) {
      allowed_ = mask.data<std::uint8_t>();
    } else {
      bias_ = mask.data<Real>();
    }
    heads_ = mask.size(1);
    sample_step_ = mask.strides()[0];
    head_step_ = mask.strides()[1];
    query_step_ = mask.strides()[2];
  }

  template <class Team, class T>
  LOCKSTEP_HOST_DEVICE void apply(const AttentionRow<T> r) const {
    scale_and_mask<Team>(r);
    const Real factor = exponentiate<Team>(r.scores, r.width);
    const auto probability = [=](std::int64_t j) { return r.scores[j] * factor; };
    if (r.weight_grads != nullptr) {
      // These are the backward rules of dropout, softmax and scaling, in that order.
      Real* grads = r.weight_grads;
      if (settings_.has_dropout) drop<Team>(r, grads, [=](std::int64_t j) { return grads[j]; });
      const Real dot =
          sum<Team>(r.width, [=](std::int64_t j) { return probability(j) * grads[j]; });
      row_fill<Team>(grads, r.width,
                     [=](std::int64_t j) { return probability(j) * (grads[j] - dot); });
      const Real scale = Real(settings_.scale);
      row_fill<Team>(r.score_grads, r.width, [=](std::int64_t j) { return grads[j] * scale; });
    }
    if (settings_.has_dropout) return drop<Team>(r, r.weights, probability);
    row_fill<Team>(r.weights, r.width, probability);
  }

 private:
  template <class Team, class Term>
  LOCKSTEP_HOST_DEVICE static Real sum(std::int64_t count, Term term) {
    return row_fold<Team>(count, Real{0}, term, [](Real a, Real b) { return a + b; });
  }

  /// A key that the query may not see gets a score of -infinity, and so a weight of 0.
  template <class Team, class T>
  LOCKSTEP_HOST_DEVICE void scale_and_mask(const AttentionRow<T> r) const {
    const Real scale = Real(settings_.scale);
    const std::int64_t seen = settings_.is_causal ? r.query + 1 : r.width;
    const auto add = [=](auto bias) {
      row_fill<Team>(r.scores, r.width, [=](std::int64_t j) {
        const Real score = r.scores[j] * scale + bias(j);
        return j < seen ? score : Real(-INFINITY);
      });
    };
    if (allowed_ == nullptr && bias_ == nullptr) return add([](std::int64_t) { return Real{0}; });
    const std::int64_t start =
        r.head / heads_ * sample_step_ + r.head % heads_ * head_step_ + r.query * query_step_;
    if (bias_ != nullptr) return add([row = bias_ + start](std::int64_t j) { return row[j]; });
    add([row = allowed_ + start](std::int64_t j) { return row[j] ? Real{0} : Real(-INFINITY); });
  }

  /// Replaces each score by its exponential, and returns the factor that makes those add up to 1.
  /// If all keys are masked, the factor is 0, so that the query's result is 0 and not NaN.
  template <class Team>
  LOCKSTEP_HOST_DEVICE static Real exponentiate(Real* scores, std::int64_t count) {
    const auto score = [=](std::int64_t j) { return scores[j]; };
    const Real largest =
        row_fold<Team>(count, Real(-INFINITY), score, [](Real a, Real b) { return a > b ? a : b; });
    const Real shift = largest == Real(-INFINITY) ? 0 : largest;
    row_fill<Team>(scores, count, [=](std::int64_t j) { return math::exp(scores[j] - shift); });
    const Real total = sum<Team>(count, score);
    return total == 0 ? 0 : 1 / total;
  }

  /// Sets out[j] to value(j) after dropout.
  template <class Team, class T, class Out, class Value>
  LOCKSTEP_HOST_DEVICE void drop(const AttentionRow<T> r, Out* out, Value value) const {
    const DropoutMask mask = settings_.dropout.get();
    const std::int64_t start = dropout_start(settings_, mask, r.head * queries_ + r.query, keys_);
    row_fill<Team>(out, r.width, [=](std::int64_t j) { return mask.apply(value(j), start + j); });
  }

  AttentionSettings settings_;
  std::int64_t queries_, keys_;
  // At most one kind of mask is set.
  const std::uint8_t* allowed_ = nullptr;
  const Real* bias_ = nullptr;
  std::int64_t heads_ = 1, sample_step_ = 0, head_step_ = 0, query_step_ = 0;
};

/// All the rows of an `AttentionJob`.
template <class T>
struct AttentionRows {
  explicit AttentionRows(const AttentionJob& job)
      : formula(job.attention, job.mask, job.queries, job.keys),
        first{0,
              job.first_query,
              job.scores.size(3),
              job.scores.data<Wide<T>>(),
              job.weights.data<T>(),
              job.weight_grads.data<Wide<T>>(),
              job.score_grads.data<T>()},
        rows_per_head(job.scores.size(2)),
        count(job.scores.numel() / first.width) {}

  template <class Team>
  LOCKSTEP_HOST_DEVICE void run(std::int64_t row) const {
    const std::int64_t at = row * first.width;
    const bool is_backward = first.weight_grads != nullptr;
    formula.template apply<Team>(AttentionRow<T>{
        row / rows_per_head, first.query + row % rows_per_head, first.width, first.scores + at,
        first.weights + at, is_backward ? first.weight_grads + at : nullptr,
        is_backward ? first.score_grads + at : nullptr});
  }

  AttentionFormula<Wide<T>> formula;
  AttentionRow<T> first;
  std::int64_t rows_per_head, count;
};

}  // namespace lockstep::detail
