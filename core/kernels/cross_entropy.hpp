#pragma once

// Cross-entropy for every device. One pass finds the losses and their derivatives, so that its
// backward is a single multiplication.

#include <lockstep/core/array.hpp>
#include <lockstep/core/kernels/row_formulas.hpp>

namespace lockstep::detail {

struct CrossEntropyJob {
  Array logits;         ///< [rows, classes]
  Array labels;         ///< [rows]
  Array class_weights;  ///< [classes], or undefined.
  std::int64_t ignore_index;
  double smoothing;

  Array losses = {};  ///< [2, rows]: each row's loss, then what each counts for in a mean.
  Array slopes = {};  ///< Each loss's derivative by its row of logits, or undefined.
};

/// The job as a kernel takes it.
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
        slopes(job.slopes.data<T>()) {}

  LOCKSTEP_HOST_DEVICE bool has_bad_label(std::int64_t row) const {
    return labels[row] != ignore_index && (labels[row] < 0 || labels[row] >= classes);
  }

  template <class Team>
  LOCKSTEP_HOST_DEVICE void apply(std::int64_t row) const {
    const std::int64_t label = labels[row];
    const T* x = logits + row * classes;
    T* slope = slopes != nullptr ? slopes + row * classes : nullptr;
    const auto finish = [&](double loss, double weight) {
      if (Team::first() != 0) return;
      losses[row] = T(loss);
      losses[rows + row] = T(weight);
    };
    // On a GPU, steps may follow before the host hears of a bad label. They must spoil no weight.
    if (label == ignore_index || has_bad_label(row)) {
      if (slope != nullptr) row_fill<Team>(slope, classes, [](auto /*c*/) { return 0; });
      return label == ignore_index ? finish(0, 0) : finish(NAN, 1);
    }

    const T largest = row_max<Team>(x, classes);
    const auto share = [&](std::int64_t c) { return math::exp(x[c] - largest); };
    if (slope != nullptr) row_fill<Team>(slope, classes, share);
    const double total = slope != nullptr ? row_sum<Team>(classes, [&](auto c) { return slope[c]; })
                                          : row_sum<Team>(classes, share);
    const double log_total = std::log(total);
    const auto surprise = [&](std::int64_t c) { return log_total - (x[c] - largest); };
    const auto weight = [&](std::int64_t c) {
      return class_weights != nullptr ? double{class_weights[c]} : 1.0;
    };

    // The target puts `sharp` on the label, and spreads the rest over all classes.
    const double sharp = (1 - smoothing) * weight(label);
    const double spread = smoothing / classes;
    double loss = sharp * surprise(label);
    double mass = sharp;
    if (smoothing > 0) {
      loss += spread * row_sum<Team>(classes, [&](auto c) { return weight(c) * surprise(c); });
      mass += spread * row_sum<Team>(classes, weight);
    }
    finish(loss, weight(label));
    if (slope == nullptr) return;
    const double scale = mass / total;
    const auto unsmoothed = [&](std::int64_t c) {
      return slope[c] * scale - (c == label ? sharp : 0);
    };
    if (smoothing == 0) return row_fill<Team>(slope, classes, unsmoothed);
    row_fill<Team>(slope, classes, [&](auto c) { return unsmoothed(c) - spread * weight(c); });
  }

  std::int64_t rows, classes, ignore_index;
  double smoothing;
  const T* logits;
  const std::int64_t* labels;
  const T* class_weights;
  T* losses;
  T* slopes;
};

}  // namespace lockstep::detail
