#pragma once

// What the kernels of every device compute for one row.

#include <cmath>
#include <cstdint>
#include <type_traits>

#include <lockstep/core/host_device.hpp>

namespace lockstep::detail {

/// float32 is summed in double, so a long sum is still right to its last bit or so.
template <class T>
using SumAccumulator = std::conditional_t<std::is_floating_point_v<T>, double, std::int64_t>;
template <class T>
using SumResult = std::conditional_t<std::is_floating_point_v<T>, T, std::int64_t>;

/// The first of equal values wins, and a NaN beats every number, as in PyTorch.
template <class T>
LOCKSTEP_HOST_DEVICE std::int64_t index_of_max(const T* values, std::int64_t count,
                                               std::int64_t step) {
  std::int64_t best = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(values[i * step])) return i;
    }
    if (values[i * step] > values[best * step]) best = i;
  }
  return best;
}

/// Returns -log softmax(logits)[label], and leaves its derivative, softmax - one_hot(label), in
/// `slopes` unless that is null. Subtracting the largest logit keeps exp from overflowing.
template <class T>
LOCKSTEP_HOST_DEVICE T cross_entropy_of_row(const T* logits, std::int64_t classes,
                                            std::int64_t label, T* slopes) {
  const T largest = logits[index_of_max(logits, classes, 1)];
  double total = 0;
  for (std::int64_t c = 0; c < classes; ++c) {
    const T weight = std::exp(logits[c] - largest);
    total += weight;
    if (slopes != nullptr) slopes[c] = weight;
  }
  if (slopes != nullptr) {
    for (std::int64_t c = 0; c < classes; ++c) {
      slopes[c] = static_cast<T>(slopes[c] / total - (c == label ? 1 : 0));
    }
  }
  return static_cast<T>(std::log(total) - (logits[label] - largest));
}

}  // namespace lockstep::detail
