#pragma once

/// \file
/// Communication hooks, which send DistributedDataParallel's gradients in a way of your own.

#include <cstddef>
#include <functional>
#include <optional>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::dist {

/// One bucket of gradients, as a communication hook gets it.
struct GradBucket {
  /// The bucket's number. At every step, the hook gets the buckets in the order 0, 1, 2, ...
  std::size_t index;
  /// This rank's gradients, as one flat tensor. They have not been divided by any count yet.
  Tensor gradients;
};

/// What a communication hook returns: a sum over the ranks that may still be under way.
struct PendingSum {
  /// The collective to wait for. If there is none, the hook has finished, and the bucket's own
  /// tensor is taken as the result.
  std::optional<Work> work = {};
  /// Turns the result into the sum. If there is none, the result is the sum, in any dtype. Backward
  /// throws if the sum does not have the bucket's shape.
  std::function<Tensor(const Tensor& result)> decode = {};
};

/// Starts summing one bucket over the ranks, during backward. Every rank must get the same bits.
using CommHook = std::function<PendingSum(const GradBucket& bucket, const ProcessGroup& world)>;

/// A hook that sums the gradients in bfloat16. That halves the bytes of float32 gradients, and
/// keeps 8 bits of their precision.
inline PendingSum bf16_compress_hook(const GradBucket& bucket, const ProcessGroup& world) {
  return {world.all_reduce_async(bucket.gradients.to(DType::BFloat16))};
}

}  // namespace lockstep::dist
