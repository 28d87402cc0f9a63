// The solution of exercise 9: full sharding

#include "exercise.hpp"

using namespace course;

/// Returns `linear(x, weight)`, where `shard` holds this rank's rows of the weight, and `x` is this
/// rank's batch. In backward, `shard` gets its rows of the mean of the ranks' weight gradients. The
/// whole weight must not stay in memory between forward and backward.
Tensor sharded_linear(const Tensor& x, const Tensor& shard, const ProcessGroup& world) {
  const auto forward = [&](OpContext& op) {
    op.saved = {x, shard};
    return linear(x, world.all_gather(shard));
  };
  const auto backward = [world](const OpContext& op, const Tensor& grad) {
    Tensor x_grad;
    if (op.needs_input_grad[0]) x_grad = matmul(grad, world.all_gather(op.saved[1]));
    const Tensor weight_grad = matmul(grad.transpose(0, 1), op.saved[0]);
    return std::vector{x_grad, world.reduce_scatter(weight_grad, ReduceOp::Avg)};
  };
  return custom_op("sharded_linear", {x, shard}, forward, backward);
}

int main(int argc, char** argv) {
  return run_checks(checks::full_sharding(sharded_linear), argc, argv);
}
