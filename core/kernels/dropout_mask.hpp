#pragma once

#include <lockstep/core/hash.hpp>
#include <lockstep/core/kernels/convert.hpp>

namespace lockstep::detail {

/// Decides which elements one call of dropout keeps, by hashing a key with each element's position
/// in the global batch. The mask therefore does not depend on how the batch is divided among ranks
/// or micro-batches, and backward can compute it again instead of storing it.
struct DropoutMask {
  /// The mask for the calling thread's next call of dropout, on a tensor of `elements` elements
  /// whose first dimension has the size `first_size`. Each element is dropped with probability `p`.
  /// Throws if the tensor could hold the batch of any of several loaders, and that matters.
  static DropoutMask next(std::int64_t elements, std::int64_t first_size, double p);

  /// The position in the global batch of the first element of the tensor's sample `sample`.
  LOCKSTEP_HOST_DEVICE std::int64_t start_of(std::int64_t sample) const {
    return first + sample * stride;
  }

  /// Scales `value` if the element at `position` is kept, and multiplies it by 0 if it is dropped.
  template <class T>
  LOCKSTEP_HOST_DEVICE T apply(T value, std::int64_t position) const {
    const bool kept = static_cast<std::int64_t>(mix(key, position) >> 11) >= threshold;
    return convert<T>(widen(value) * (kept ? Wide<T>(scale) : Wide<T>{0}));
  }

  std::uint64_t key;
  std::int64_t threshold;  ///< p times 2^53. An element whose 53-bit hash is lower is dropped.
  double scale;            ///< 1 / (1 - p), which keeps the mean as it was.
  /// The tensor's elements per sample, the position of its first sample, and the distance between
  /// the positions of consecutive samples.
  std::int64_t sample_elements, first, stride;
};

}  // namespace lockstep::detail
