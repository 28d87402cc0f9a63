#pragma once

// Checks that the optimizers and gradient clipping share.

#include <cmath>

#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

inline void require_non_negative(const char* op, const char* name, double value) {
  if (!std::isfinite(value) || value < 0) {
    fail("[{}] {} is {}; it must be a finite number, 0 or more", op, name, value);
  }
}

/// Throws if the gradient has not been averaged over the ranks yet. A step with it would make the
/// replicas drift apart.
inline void require_reduced(const char* op, const Tensor& parameter) {
  const LeafObserver* observer = leaf_of(op, parameter).observer;
  if (observer != nullptr && observer->grad_is_partial()) {
    fail(
        "[{}] the gradients are still this rank's own; the last backward before a step must be "
        "outside no_sync",
        op);
  }
}

[[noreturn]] inline void refuse_sharded_gradients(const char* op) {
  fail("[{}] the gradients are sharded; use a dist::ShardedOptimizer", op);
}

/// Checks the same as `require_reduced` for all of an optimizer's parameters. It also throws if
/// their gradients go to shards, because the optimizer would find none and silently do nothing.
inline void require_reduced(const char* op, const std::vector<Tensor>& parameters) {
  for (const Tensor& parameter : parameters) {
    require_reduced(op, parameter);
    if (!gradient_holder(parameter).is_same(parameter)) refuse_sharded_gradients(op);
  }
}

}  // namespace lockstep::detail
