// Exercise 8: a sharded optimizer
//
// The task is in docs/exercises/8-sharded-optimizer.md. Grade it with ./run exercise 8.

#include "exercise.hpp"

using namespace course;

/// Takes the steps of `optim::AdamW`, but each rank keeps the optimizer's state only for its own
/// shard of the weights. The parameters start out equal on all ranks.
class ShardedAdamW {
 public:
  ShardedAdamW(const std::vector<Tensor>& parameters, const ProcessGroup& world,
               const optim::AdamWOptions& options)
      : parameters_(parameters), world_(world) {
    todo();
  }

  /// Each parameter holds this rank's own gradient. Takes one step with the mean of the ranks'
  /// gradients, and leaves the new weights in every rank's parameters.
  void step() { todo(); }

 private:
  // Add any members that you need.
  std::vector<Tensor> parameters_;
  ProcessGroup world_;
  std::optional<optim::AdamW> optimizer_;  // It is empty until you call its emplace().
};

// Leave this as it is. It hands your answer to the checks.
int main(int argc, char** argv) {
  return run_checks(checks::sharded_optimizer<ShardedAdamW>(), argc, argv);
}
