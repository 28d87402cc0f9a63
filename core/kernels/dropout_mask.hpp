#pragma once

#include <optional>

#include <lockstep/core/hash.hpp>
#include <lockstep/core/kernels/convert.hpp>

namespace lockstep::detail {

/// The part of its rank's batch that a thread is working on, when that is not all of it.
struct BatchWindow {
  struct Range {
    std::int64_t first, length, whole;
  };
  std::optional<Range> rows;
  std::optional<Range> columns;  ///< Of the last dimension.

  static BatchWindow& current();
};

/// Which elements one call of dropout keeps. That is a function of an element's place in the global
/// batch, so it does not depend on how the batch is shared out, and backward needs no stored mask.
struct DropoutMask {
  /// The calling thread's next one, for a tensor of that many elements.
  static DropoutMask next(std::int64_t elements, double p, const BatchWindow& window);

  /// Where this rank's sample number `sample` starts in the global batch.
  LOCKSTEP_HOST_DEVICE std::int64_t start_of(std::int64_t sample) const {
    return first + sample * stride;
  }

  template <class T>
  LOCKSTEP_HOST_DEVICE T apply(T value, std::int64_t place) const {
    const bool kept = static_cast<std::int64_t>(mix(key, place) >> 11) >= threshold;
    return convert<T>(widen(value) * (kept ? Wide<T>(scale) : Wide<T>{0}));
  }

  std::uint64_t key;
  std::int64_t threshold;  ///< p, out of 2^53.
  double scale;
  std::int64_t sample_elements, first, stride;
};

}  // namespace lockstep::detail
