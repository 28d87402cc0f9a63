// Exercise 9: full sharding
//
// The task is in docs/exercises/9-full-sharding.md. Grade it with ./run exercise 9.

#include "exercise.hpp"

using namespace course;

/// Returns `linear(x, weight)`, where `shard` holds this rank's rows of the weight, and `x` is this
/// rank's batch. In backward, `shard` gets its rows of the mean of the ranks' weight gradients. The
/// whole weight must not stay in memory between forward and backward.
Tensor sharded_linear(const Tensor& x, const Tensor& shard, const ProcessGroup& world) { todo(); }

// Leave this as it is. It hands your answer to the checks.
int main(int argc, char** argv) {
  return run_checks(checks::full_sharding(sharded_linear), argc, argv);
}
