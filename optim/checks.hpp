#pragma once

#include <cmath>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

inline void require_non_negative(const char* op, const char* name, double value) {
  if (!std::isfinite(value) || value < 0) {
    fail("[{}] {} is {}; it must be a finite number, 0 or more", op, name, value);
  }
}

/// A step on one rank's part of a gradient would make the replicas drift apart.
inline void require_exchanged(const char* op, const Tensor& parameter) {
  if (leaf_of(op, parameter).grad_is_partial) {
    fail(
        "[{}] the gradients are still this rank's own; the last backward before a step must be "
        "outside no_sync",
        op);
  }
}

/// For an optimizer, which would also do nothing at all where the gradients have gone to shards.
inline void require_exchanged(const char* op, const std::vector<Tensor>& parameters) {
  for (const Tensor& parameter : parameters) {
    require_exchanged(op, parameter);
    if (leaf_of(op, parameter).shard.defined())
      fail("[{}] the gradients are sharded; use a dist::ShardedOptimizer", op);
  }
}

}  // namespace lockstep::detail
