#pragma once

#include <lockstep/core/convert.hpp>
#include <lockstep/core/hash.hpp>

namespace lockstep::detail {

/// Which elements one call of dropout keeps. That is a function of an element's place in the global
/// batch, so it does not depend on how the batch is shared out, and backward needs no stored mask.
struct DropoutMask {
  /// The calling thread's next one, for a tensor of that many elements.
  static DropoutMask next(std::int64_t elements, double p);

  /// Where this rank's sample number `sample` starts in the global batch.
  LOCKSTEP_HOST_DEVICE std::int64_t start_of(std::int64_t sample) const {
    return (rank + sample * replicas) * sample_elements;
  }

  template <class T>
  LOCKSTEP_HOST_DEVICE T apply(T value, std::int64_t place) const {
    const bool kept = static_cast<std::int64_t>(mix(key, place) >> 11) >= threshold;
    return convert<T>(widen(value) * (kept ? Wide<T>(scale) : Wide<T>{0}));
  }

  std::uint64_t key;
  std::int64_t threshold;  ///< p, out of 2^53.
  double scale;
  std::int64_t sample_elements, rank, replicas;
};

}  // namespace lockstep::detail
