#pragma once

// Sending DistributedDataParallel's gradients some other way, such as compressed.

#include <cstddef>
#include <functional>
#include <optional>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::dist {

struct GradBucket {
  std::size_t index;  ///< Buckets go in the order 0, 1, 2, ... at every step.
  Tensor gradients;   ///< This rank's, flat, and not divided by any count yet.
};

/// A bucket's sum over the ranks, on its way.
struct PendingSum {
  /// Without one, the hook has finished, and its result is the bucket's own tensor.
  std::optional<Work> work = {};

  /// Makes the sum from the work's result. Without one, the result is the sum, in any dtype.
  std::function<Tensor(const Tensor& result)> decode = {};
};

/// Starts summing a bucket, during backward. Every rank must come to the same bits.
using CommHook = std::function<PendingSum(const GradBucket& bucket, const ProcessGroup& world)>;

/// Halves the bytes of float32 gradients, and keeps 8 bits of their precision.
inline PendingSum bf16_compress_hook(const GradBucket& bucket, const ProcessGroup& world) {
  return {world.all_reduce_async(bucket.gradients.to(DType::BFloat16))};
}

}  // namespace lockstep::dist
