// The solution of exercise 8: a sharded optimizer

#include "exercise.hpp"

using namespace course;

/// Takes the steps of `optim::AdamW`, but each rank keeps the optimizer's state only for its own
/// shard of the weights. The parameters start out equal on all ranks.
class ShardedAdamW {
 public:
  ShardedAdamW(const std::vector<Tensor>& parameters, const ProcessGroup& world,
               const optim::AdamWOptions& options)
      : parameters_(parameters), world_(world) {
    // This is the part of a vector that reduce_scatter gives to this rank.
    const Tensor whole = pack(parameters);
    const std::int64_t size = whole.numel() / world.size(), extra = whole.numel() % world.size();
    const auto start = [&](std::int64_t rank) { return rank * size + std::min(rank, extra); };
    // A slice alone would keep all of `whole` in memory.
    shard_ = whole.slice(0, start(world.rank()), start(world.rank() + 1)).clone();
    optimizer_.emplace(std::vector{shard_.requires_grad_()}, options);
  }

  /// Each parameter holds this rank's own gradient. Takes one step with the mean of the ranks'
  /// gradients, and leaves the new weights in every rank's parameters.
  void step() {
    const Tensor gradients = pack(gradients_of(parameters_));
    shard_.set_grad(world_.reduce_scatter(gradients, ReduceOp::Avg));
    optimizer_->step();
    unpack(world_.all_gather(shard_.detach()), parameters_);
  }

 private:
  std::vector<Tensor> parameters_;
  ProcessGroup world_;
  Tensor shard_;
  std::optional<optim::AdamW> optimizer_;  // It is empty until you call its emplace().
};

int main(int argc, char** argv) {
  return run_checks(checks::sharded_optimizer<ShardedAdamW>(), argc, argv);
}
