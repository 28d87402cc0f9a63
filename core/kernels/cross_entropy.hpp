#pragma once

// The cross-entropy loss, written once for all devices. The forward pass computes the gradient
// along with the loss, so the backward pass only has to scale it.

#include <lockstep/core/array.hpp>
#include <lockstep/core/kernels/row_formulas.hpp>

namespace lockstep::detail {

/// Whether a target of binary cross-entropy lies in [0, 1], give or take `tolerance`.
LOCKSTEP_HOST_DEVICE inline bool is_probability(double target, double tolerance) {
  return target >= -tolerance && target <= 1 + tolerance;
}

/// The inputs and outputs of `Backend::cross_entropy`.
struct CrossEntropyJob {
  Array logits;               ///< [rows, classes]
  Array labels;               ///< [rows]
  Array class_weights;        ///< [classes], or undefined.
  std::int64_t ignore_index;  ///< A row with this label adds nothing to the loss.
  double smoothing;           ///< Label smoothing, from 0 to 1.

  Array losses = {};       ///< Output, [2, rows]: each row's loss, then its weight in the mean.
  Array logit_grads = {};  ///< Output: each loss's gradient by its logits. Undefined if not needed.
};

/// A `CrossEntropyJob` with raw pointers in place of arrays, so that it can be a kernel's argument.
template <class T>
struct CrossEntropyRows {
  explicit CrossEntropyRows(const CrossEntropyJob& job)
      : rows(job.logits.size(0)),
        classes(job.logits.size(1)),
        ignore_index(job.ignore_index),
        smoothing(job.smoothing),
        logits(job.logits.data<T>()),
        labels(job.labels.data<std::int64_t>()),
        class_weights(job.class_weights.data<T>()),
        losses(job.losses.data<T>()),
        logit_grads(job.logit_grads.data<T>()) {}

  LOCKSTEP_HOST_DEVICE bool has_bad_label(std::int64_t row) const {
    return labels[row] != ignore_index && (labels[row] < 0 || labels[row] >= classes);
  }

  /// Computes one row's outputs. row_formulas.hpp explains `Team`.
  template <class Team>
  LOCKSTEP_HOST_DEVICE void apply(std::int64_t row) const {
    const std::int64_t label = labels[row];
    const T* x = logits + row * classes;
    T* grad = logit_grads != nullptr ? logit_grads + row * classes : nullptr;
    const auto write_loss = [&](double loss, double weight) {
      if (Team::first() != 0) return;
      losses[row] = T(loss);
      losses[rows + row] = T(weight);
    };
    // A GPU may run more training steps before the host learns of a bad label. So that row gets a
    // zero gradient, which cannot corrupt the weights, and a NaN loss.
    if (label == ignore_index || has_bad_label(row)) {
      if (grad != nullptr) row_fill<Team>(grad, classes, [](auto /*c*/) { return 0; });
      return label == ignore_index ? write_loss(0, 0) : write_loss(NAN, 1);
    }

    const T largest = row_max<Team>(x, classes);
    const auto shifted_exp = [&](std::int64_t c) { return math::exp(x[c] - largest); };
    if (grad != nullptr) row_fill<Team>(grad, classes, shifted_exp);
    const double total = grad != nullptr ? row_sum<Team>(classes, [&](auto c) { return grad[c]; })
                                         : row_sum<Team>(classes, shifted_exp);
    const double log_total = std::log(total);
    const auto neg_log_prob = [&](std::int64_t c) { return log_total - (x[c] - largest); };
    const auto weight = [&](std::int64_t c) {
      return class_weights != nullptr ? double{class_weights[c]} : 1.0;
    };

    // With label smoothing, the target distribution gives 1 - smoothing to the label, and spreads
    // the rest evenly over all classes. Class weights scale both parts.
    const double on_label = (1 - smoothing) * weight(label);
    const double per_class = smoothing / classes;
    double loss = on_label * neg_log_prob(label);
    double mass = on_label;
    if (smoothing > 0) {
      loss +=
          per_class * row_sum<Team>(classes, [&](auto c) { return weight(c) * neg_log_prob(c); });
      mass += per_class * row_sum<Team>(classes, weight);
    }
    write_loss(loss, weight(label));
    if (grad == nullptr) return;
    // The gradient is softmax(x) * mass - target.
    const double scale = mass / total;
    const auto unsmoothed = [&](std::int64_t c) {
      return grad[c] * scale - (c == label ? on_label : 0);
    };
    if (smoothing == 0) return row_fill<Team>(grad, classes, unsmoothed);
    row_fill<Team>(grad, classes, [&](auto c) { return unsmoothed(c) - per_class * weight(c); });
  }

  std::int64_t rows, classes, ignore_index;
  double smoothing;
  const T* logits;
  const std::int64_t* labels;
  const T* class_weights;
  T* losses;
  T* logit_grads;
};

}  // namespace lockstep::detail
